"""A customer's own settings, and erasing a customer."""
