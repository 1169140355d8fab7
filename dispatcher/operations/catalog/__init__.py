"""Event types and their JSON Schemas."""
