"""Layer 3: routing, the life of a delivery, sending, access and audit. Operations and workers share these."""
