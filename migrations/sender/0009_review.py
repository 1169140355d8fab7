"""Single sign-on, invitations, keys that expire, shorter retention, and e-mail."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp

revision = "0009"
down_revision = "0008"

_ADDED: dict[str, dict[str, Any]] = {
    "webhook_api_keys": {"expires_at": Timestamp(), "last_used_at": Timestamp()},
    "webhook_staff_accounts": {"issuer": Key, "subject": Key},
    "webhook_staff_sessions": {"method": sa.Text(), "ip": sa.Text()},
    "webhook_customers": {
        "alert_emails": Json,
        "retention_days": sa.Double(),
        "payload_retention_days": sa.Double(),
        "payloads_swept_to": Timestamp(),
    },
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    _index_where_set("webhook_staff_accounts", "subject", "issuer", unique=True)
    _index_where_set("webhook_customers", "retention_days")
    _index_where_set("webhook_customers", "payload_retention_days")
    op.create_table(
        "webhook_staff_links",
        sa.Column("digest", Key, nullable=False),
        sa.Column("account_id", Key, nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("expires_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_staff_links_pkey"),
        _owner("webhook_staff_links", "account_id", "webhook_staff_accounts"),
    )
    op.create_table(
        "webhook_spared_payloads",
        sa.Column("event_id", Key, nullable=False),
        sa.Column("due_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("event_id", name="webhook_spared_payloads_pkey"),
    )
    op.create_index("webhook_spared_payloads_by_due_at", "webhook_spared_payloads", ["due_at"])
    op.create_table(
        "webhook_alerts",
        sa.Column("endpoint_id", Key, nullable=False),
        sa.Column("topic", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("state", Json, nullable=False),
        sa.Column("due_at", Timestamp()),
        sa.PrimaryKeyConstraint("endpoint_id", "topic", name="webhook_alerts_pkey"),
        _owner("webhook_alerts", "endpoint_id", "webhook_endpoints"),
    )
    op.create_index("webhook_alerts_by_customer", "webhook_alerts", ["customer_id"])
    _index_where_set("webhook_alerts", "due_at")
    op.create_table(
        "webhook_letters",
        sa.Column("id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("address", Key, nullable=False),
        sa.Column("news", Json, nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_letters_pkey"),
        _owner("webhook_letters", "customer_id", "webhook_customers"),
    )
    op.create_index("webhook_letters_by_customer", "webhook_letters", ["customer_id", "address", "id"])


def _owner(table: str, column: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        [column], [f"{owner}.id"], name=f"{table}_{column}_fkey", ondelete="CASCADE"
    )


def _index_where_set(table: str, *columns: str, unique: bool = False) -> None:
    is_set = sa.text(f"{columns[0]} IS NOT NULL")
    op.create_index(
        f"{table}_by_{columns[0]}",
        table,
        columns,
        unique=unique,
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
