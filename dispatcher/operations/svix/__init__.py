"""What only Svix's API needs, and importing an account from Svix."""
