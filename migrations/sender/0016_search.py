"""Finds a reference by its last number wherever that stands, and attempts by their batch's id."""

from functools import reduce

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key
from dispatcher.migrations.schema import partial_index

revision = "0016"
down_revision = "0015"

_NO_DIGITS = reduce(lambda text, digit: f"replace({text}, '{digit}', '')", "0123456789", "reference")
_TO_NUMBER = f"rtrim(reference, {_NO_DIGITS})"
_NUMBER = f"ltrim(substr({_TO_NUMBER}, length(rtrim({_TO_NUMBER}, '0123456789')) + 1), '0')"
_FOLDED = "lower(replace(replace(replace(replace(reference, '-', ''), '_', ''), ' ', ''), '#', ''))"
_LENGTH = f"(CAST((100 + length({_FOLDED})) AS text))"
_KEY = f"((((({_NUMBER} || ' ') || {_LENGTH}) || {_FOLDED}) || ' ') || reference)"


def upgrade() -> None:
    op.drop_index("webhook_event_references_by_number", "webhook_event_references", if_exists=True)
    op.create_index("webhook_event_references_by_spelling", "webhook_event_references", [sa.text(_KEY)])
    # Revision 0017 fills it in for older attempts.
    op.add_column("webhook_attempts", sa.Column("batch_id", Key))
    partial_index("webhook_attempts", "by_batch", ["batch_id"], "batch_size IS NOT NULL")
