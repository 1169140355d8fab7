"""Layer 2: Redis, which holds only what can be rebuilt from SQL."""
