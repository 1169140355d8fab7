"""Alembic's entry point. `dispatcher.db.migrate` supplies the connection and owns the transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["version_table"],
    transactional_ddl=True,
)
context.run_migrations()
