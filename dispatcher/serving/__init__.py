"""Layer 2: serving HTTP and pages, for the sender and the receiver alike."""
