"""A customer's integration keys."""
