"""Who gets in: API keys, portal links and staff."""
