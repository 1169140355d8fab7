"""Usage, for one customer or for all."""
