"""Layer 2: where deliveries can go, with their credentials and the outcomes of sending to them."""
