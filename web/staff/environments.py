"""Adding and deleting environments."""
