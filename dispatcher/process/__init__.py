"""Floor 1: running as processes on a machine."""
