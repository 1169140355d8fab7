"""The outbox as a Django app: its table, and `manage.py webhook_outbox`."""
