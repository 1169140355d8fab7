"""Reading deliveries and attempts, and sending them again, one by one or in bulk."""
