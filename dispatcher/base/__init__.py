"""Floor 0: what every other part may use."""
