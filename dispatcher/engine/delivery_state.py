"""A delivery's present state. The log, the verdicts and the API all read it here."""

from datetime import datetime
from typing import Any, cast

from sqlalchemy import ColumnElement, func, select

from dispatcher.common import clock
from dispatcher.contract.labels import STATUSES, DeliveryState
from dispatcher.contract.masking import mask_url, mask_urls_in
from dispatcher.db.encrypted import if_readable
from dispatcher.db.rows import POLL, DeliveryRow
from dispatcher.db.statements import beside
from dispatcher.db.tables import attempts, deliveries, endpoints, events
from dispatcher.engine import pausing, schedule


def _of_endpoint(name: str) -> ColumnElement[Any]:
    """Not a join, beside which SQLite reads every delivery of several types to find the newest."""
    return select(endpoints.c[name]).where(endpoints.c.id == deliveries.c.endpoint_id).scalar_subquery()


def _of_last_attempt(value: ColumnElement[Any], *conditions: ColumnElement[bool]) -> ColumnElement[Any]:
    its = select(value).where(
        attempts.c.delivery_id == deliveries.c.id, beside(attempts, deliveries), *conditions
    )
    # The concatenation keeps the planner off the attempts' own key.
    return its.order_by((attempts.c.id + "").desc()).limit(1).scalar_subquery()


class ShownDelivery(DeliveryRow, frozen=True):
    """With what its last attempt keeps for as long as the payload, and what decides why it waits."""

    computed = {
        "references": select(events.c.references)
        .where(events.c.id == deliveries.c.event_id, beside(events, deliveries))
        .scalar_subquery(),
        "tried_url": _of_last_attempt(func.coalesce(attempts.c.transformed_url, attempts.c.url)),
        "error_detail": _of_last_attempt(
            attempts.c.error_detail, attempts.c.error == deliveries.c.last_error
        ),
        **{name: _of_endpoint(name) for name in ("url", "kind", "hold_reason", "held_until")},
        "endpoint_status": _of_endpoint("status"),
        "is_sending_paused": pausing.IS_PAUSED,
    }

    references: list[str] | None
    tried_url: str | None
    error_detail: str | None
    url: str
    kind: str
    endpoint_status: str
    hold_reason: str | None
    held_until: datetime | None
    is_sending_paused: bool

    @property
    def shown_url(self) -> str:
        return mask_url(if_readable(self.tried_url) or self.url)

    @property
    def shown_error(self) -> str | None:
        return if_readable(self.error_detail) or (self.last_error and mask_urls_in(self.last_error))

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
