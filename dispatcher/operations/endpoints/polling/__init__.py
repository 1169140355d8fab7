"""Endpoints whose customers fetch. It runs in the web processes, and needs no worker and no Redis."""
