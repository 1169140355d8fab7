"""Floor 1: what protects a page, for the sender's sites and the receiver's inbox alike."""
