"""Layer 5: the worker process, which takes a delivery from a due row to a recorded attempt."""
