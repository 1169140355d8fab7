"""What applies to the whole installation."""
