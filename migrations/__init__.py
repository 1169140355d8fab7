"""Alembic migrations, one folder of revisions for each schema."""
