"""A delivery's present state. The log, the verdicts and the API all read it here."""

from datetime import datetime
from typing import Any, cast

from sqlalchemy import ColumnElement, select

from dispatcher.common import clock
from dispatcher.contract.labels import STATUSES, DeliveryState
from dispatcher.db.rows import POLL, TriedDelivery
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import schedule, sending


def _of_endpoint(name: str) -> ColumnElement[Any]:
    """Not a join, beside which SQLite reads every delivery of several types to find the newest."""
    return select(endpoints.c[name]).where(endpoints.c.id == deliveries.c.endpoint_id).scalar_subquery()


class ShownDelivery(TriedDelivery, frozen=True):
    """With as much of its endpoint as decides why it waits."""

    computed = {
        **TriedDelivery.computed,
        **{name: _of_endpoint(name) for name in ("url", "kind", "hold_reason", "held_until")},
        "endpoint_status": _of_endpoint("status"),
        "is_sending_paused": sending.IS_PAUSED,
    }

    url: str
    kind: str
    endpoint_status: str
    hold_reason: str | None
    held_until: datetime | None
    is_sending_paused: bool

    @property
    def state(self) -> DeliveryState:
        return self.waiting_state if self.status == "pending" else cast(DeliveryState, STATUSES[self.status])

    @property
    def waiting_state(self) -> DeliveryState:
        """Of a pending delivery, or of a replay that waits."""
        now = clock.now()
        if self.lease_until and self.lease_until > now:
            return "sending"
        if self.endpoint_status in ("disabled", "deleted"):  # A worker has yet to reach it in a long backlog.
            return "skipped" if self.endpoint_status == "disabled" else "cancelled"
        if self.deliver_at and self.deliver_at > now:
            return "scheduled"
        if self.endpoint_status == "paused" or self.is_sending_paused:
            return "paused"
        has_failed = self.tries if self.kind == POLL else self.last_error
        if has_failed and self.next_attempt_at and self.next_attempt_at > now:
            return "retrying"
        return "held" if self.is_held else "waiting"

    @property
    def is_held(self) -> bool:
        return schedule.is_held(self.hold_reason, self.held_until)

    @property
    def due_at(self) -> datetime | None:
        """No attempt comes sooner."""
        return self.next_attempt_at and max(self.next_attempt_at, self.held_until or clock.EPOCH)
