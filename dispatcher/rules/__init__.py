"""Floor 2: decisions that need no database and no network."""
