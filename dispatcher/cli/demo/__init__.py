"""`dispatcher demo`: an installation of its own, with sample customers and traffic on loopback."""
