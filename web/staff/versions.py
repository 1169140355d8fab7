"""Which endpoints are on each payload version."""
