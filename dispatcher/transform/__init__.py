"""Layer 2: runs customers' JavaScript, in processes that hold no secret and can be killed."""
