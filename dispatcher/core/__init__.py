"""Floor 4: what the operations and the worker share."""
