"""Webhooks: a POST to the customer's URL."""
