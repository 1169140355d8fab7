"""What callers of Svix's API send, and what it means in our own terms."""
