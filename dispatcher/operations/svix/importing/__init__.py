"""Copying an account from Svix."""
