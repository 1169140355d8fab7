"""The game day: live traffic through every fault of our own, judged by what the endpoints saw."""
