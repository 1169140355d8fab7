"""Benchmarks and the game day: the real processes against loopback servers."""
