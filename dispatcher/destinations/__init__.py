"""Floor 3: where deliveries can go."""
