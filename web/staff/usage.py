"""The console's page of usage."""
