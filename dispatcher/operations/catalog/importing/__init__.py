"""Fills the catalog from the `webhooks` of an OpenAPI document: `reading.read`, then `saving.save`."""
