"""Making, changing, testing and polling endpoints."""
