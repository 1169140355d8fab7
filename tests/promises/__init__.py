"""Programs written against a release keep working, and data stored with it opens whole."""
