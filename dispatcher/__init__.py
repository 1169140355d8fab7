"""Signs, delivers, retries and explains webhooks. Importing this package has no side effects."""
