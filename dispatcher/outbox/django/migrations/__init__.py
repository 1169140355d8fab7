"""Run by the product's own `manage.py migrate`."""
