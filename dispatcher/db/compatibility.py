"""Which older releases may run on a newer schema."""

from sqlalchemy import Column, MetaData, Table

from dispatcher.db.columns import Key


def compatibility_table(schema: str, metadata: MetaData) -> Table:
    """A migration that older releases can live with adds a row: the oldest revision that may still run."""
    return Table(
        f"webhook_{schema}_compatibility",
        metadata,
        Column("revision", Key, primary_key=True),
        Column("oldest", Key, nullable=False),
    )
