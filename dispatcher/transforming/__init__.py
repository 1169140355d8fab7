"""Runs customers' JavaScript, in processes that hold nothing and can be killed."""
