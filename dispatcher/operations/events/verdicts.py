"""Explains what happened to an event at each of its customer's endpoints, in words for that customer."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from dispatcher.common import clock
from dispatcher.contract import causes, times
from dispatcher.contract.environments import public_id
from dispatcher.contract.masking import mask_url
from dispatcher.contract.text import plural
from dispatcher.db.partitions import pruning
from dispatcher.db.rows import POLL, WAITING_DELIVERY, EndpointRow, EventHead
from dispatcher.db.tables import attempts, deliveries, endpoints
from dispatcher.destinations.outcomes import TRANSFORMATION_CANCELLED, TRANSFORMATION_FAILED
from dispatcher.engine import endpoint_filters, pausing, schedule
from dispatcher.engine.access import Actor, visible
from dispatcher.engine.delivery_state import ShownDelivery
from dispatcher.views import Verdict

_COUNT_AHEAD_UP_TO = 10_000
# A little longer than a long poll.
_POLLED_RECENTLY_SECONDS = 35
_AUTOMATIC = "Nothing to do: it will be sent automatically."
_BACKFILL = "To get this event now, recover the endpoint and include the events that were never sent."
_ELSEWHERE = "Add an endpoint and recover it there."
_TRY_NOW = "To try now, recover the endpoint's waiting deliveries."
_RESEND = "Resend it if it is wanted after all."
_EMIT_AGAIN = "Nothing can be sent; emit it again if needed."
_CANCELLATIONS = {
    schedule.CANCELLED: ("on request", _RESEND),
    schedule.ENDPOINT_DELETED: ("because the endpoint was deleted", _ELSEWHERE),
    schedule.UNSUBSCRIBED: (
        "because the endpoint's event types, channels or filter had changed to leave it out",
        _RESEND,
    ),
    schedule.EXPIRED: ("because it was still waiting when the event's retention ended", _EMIT_AGAIN),
    schedule.DISMISSED: ("when its failure was dismissed", _RESEND),
    schedule.PAYLOAD_ERASED: ("because its payload was erased", _EMIT_AGAIN),
}


class _Finding(NamedTuple):
    code: str
    summary: str
    next_step: str


def explain(connection: Connection, actor: Actor, event: EventHead) -> list[Verdict]:
    with pruning.within(connection, [event.partition_key]):
        return _explain(connection, actor, event)


def _explain(connection: Connection, actor: Actor, event: EventHead) -> list[Verdict]:
    routed = ShownDelivery.all(connection, ShownDelivery.select().where(deliveries.c.event_id == event.id))
    by_endpoint = {delivery.endpoint_id: delivery for delivery in routed}
    passed_over = event.passed_over or {}
    theirs = (
        EndpointRow.select()
        .where(visible(actor, endpoints, public_id(event.customer_id)))
        .order_by(endpoints.c.id)
    )
    verdicts = []
    for endpoint in EndpointRow.all(connection, theirs):
        delivery = by_endpoint.get(endpoint.id)
        if delivery:
            finding = _of_delivery(connection, replace(delivery, last_error=delivery.shown_error), endpoint)
        elif endpoint.id in passed_over:
            finding = _passed_over(event, passed_over[endpoint.id])
        elif endpoint.status == "deleted" or event.test:
            continue
        else:
            summary = f"Not sent: the endpoint was created after the event, at {_at(endpoint.created_at)}."
            finding = _Finding("created_after", summary, _BACKFILL)
        if event.erased_at and finding.code not in ("delivered", "cancelled"):
            finding = finding._replace(next_step=schedule.UNSENDABLE[schedule.PAYLOAD_ERASED])
        elif endpoint.status == "deleted" and finding.code not in ("delivered", "cancelled"):
            finding = finding._replace(next_step=f"The endpoint has since been deleted. {_ELSEWHERE}")
        its: dict[str, Any] = {"delivery": delivery and delivery.id, "state": delivery and delivery.state}
        url = delivery.shown_url if delivery else mask_url(endpoint.url)
        verdicts.append(Verdict(endpoint=endpoint.id, url=url, **its, **finding._asdict()))
    if not by_endpoint and not passed_over:
        summary = f"Not sent: there was no endpoint when the event was accepted, at {_at(event.created_at)}."
        finding = _Finding(
            "no_endpoints", summary, _BACKFILL if verdicts else f"Add an endpoint. {_BACKFILL}"
        )
        verdicts.insert(0, Verdict(endpoint=None, url=None, delivery=None, **finding._asdict()))
    return verdicts


def _passed_over(event: EventHead, reason: str) -> _Finding:
    if reason == endpoint_filters.NOT_SUBSCRIBED:
        summary = f"Not sent: the endpoint was not subscribed to {event.type} at the time."
        return _Finding("not_subscribed", summary, f"Subscribe it to this type. {_BACKFILL}")
    if reason == endpoint_filters.OTHER_CHANNEL:
        its = f"its channels were {', '.join(event.channels)}" if event.channels else "it had no channel"
        summary = f"Not sent: the event was on none of the endpoint's channels at the time; {its}."
        return _Finding(
            "other_channel", summary, f"Change the endpoint's channels if it is wanted. {_BACKFILL}"
        )
    path = reason.removeprefix(endpoint_filters.FILTERED)
    summary = f"Not sent: the event's {path} did not meet the endpoint's filter at the time."
    return _Finding("filtered", summary, f"Change the filter if it is wanted. {_BACKFILL}")


def _of_delivery(connection: Connection, delivery: ShownDelivery, endpoint: EndpointRow) -> _Finding:
    if delivery.status == "pending":
        return _waiting(connection, delivery, endpoint)
    when = _at(delivery.finished_at)
    disabled = endpoint.status == "disabled"
    then = "Then enable the endpoint, and resend it." if disabled else "Then resend it."
    if delivery.status == "succeeded":
        next_step = _where_to_look(connection, delivery)
        shape = f", in version {delivery.version}" if delivery.version else ""
        if delivery.interruption_count:
            next_step += " An attempt was interrupted on our side, so it may have arrived twice."
        return _Finding(
            "delivered", f"Delivered at {when}{shape}.{_replay(connection, delivery, endpoint)}", next_step
        )
    if delivery.status == "skipped":
        if disabled:
            summary = f"Skipped: the endpoint has been disabled since {_at(endpoint.status_since)}."
            return _Finding("skipped", summary, "Enable the endpoint, then resend or recover.")
        return _Finding("skipped", f"Skipped at {when}: the endpoint was disabled then.", "Resend it.")
    if delivery.cause == TRANSFORMATION_CANCELLED:
        summary = f"Not sent: the endpoint's transformation cancelled it at {when}."
        return _Finding(delivery.cause, summary, "If it is wanted, change the code and resend it.")
    if delivery.cause == TRANSFORMATION_FAILED:
        summary = f"Not sent at {when}, because {_clause(delivery.last_error)}."
    elif delivery.status == "cancelled":
        reason, next_step = _CANCELLATIONS[delivery.cause or schedule.CANCELLED]
        return _Finding("cancelled", f"Cancelled at {when} {reason}.", next_step)
    elif delivery.cause == schedule.INTERNAL_ERROR:
        summary = f"Failed at {when} because of an error on our side, not the endpoint's."
        return _Finding("internal_error", summary, "Resend it, and contact support if it fails again.")
    else:
        tried = plural(delivery.attempt_count, "attempt")
        summary = f"Failed at {when} after {tried}, because {_clause(delivery.last_error)}."
    return _Finding("failed", summary, f"{_remedy(delivery.cause, endpoint)} {then}")


def _where_to_look(connection: Connection, delivery: ShownDelivery) -> str:
    """By what was sent, since the endpoint may have begun or stopped batching since."""
    arrived = _last_attempt(connection, delivery, attempts.c.error.is_(None))
    event_id = public_id(delivery.event_id)
    if arrived and arrived.batch_id:
        return (
            f"Look in the receiving server's logs for webhook-id {arrived.batch_id}."
            f" That was a batch of {arrived.batch_size}, in which this event has the id {event_id}."
        )
    if delivery.kind != "http" or (arrived and arrived.batch_size):
        return f"Look in the consumer's logs for the event's id, {event_id}."
    return f"Look in the receiving server's logs for webhook-id {event_id}."


def _last_attempt(connection: Connection, delivery: ShownDelivery, *conditions: ColumnElement[bool]) -> Any:
    its = select(*attempts.c["id", "error_code", "batch_size", "batch_id"])
    found = connection.execute(its.where(attempts.c.delivery_id == delivery.id, *conditions))
    return max(found, key=lambda each: each.id, default=None)


def _remedy(cause: str | None, endpoint: EndpointRow) -> str:
    return causes.remedy(cause, is_webhook=endpoint.kind == "http")


def _replay(connection: Connection, delivery: ShownDelivery, endpoint: EndpointRow) -> str:
    if delivery.replay == "pending" and not schedule.why_unsendable(endpoint.status):
        return f" A replay has yet to arrive. {_waiting(connection, delivery, endpoint).summary}"
    if delivery.replay in ("pending", "failed"):
        reason = _clause(delivery.last_error) if delivery.last_error else "it was stopped"
        return f" The last replay did not arrive, because {reason}."
    return " The last replay arrived too." if delivery.replay else ""


def _waiting(connection: Connection, delivery: ShownDelivery, endpoint: EndpointRow) -> _Finding:
    match state := delivery.waiting_state:
        case "sending" if endpoint.kind == POLL:
            summary = f"Fetched at {_at(delivery.last_attempt_at)}, and not acknowledged yet."
            next_step = f"The consumer has until {_at(delivery.lease_until)} to acknowledge it."
            return _Finding(state, summary, next_step)
        case "sending":
            return _Finding(state, "Being sent right now.", "Look again in a few seconds.")
        case "skipped" | "cancelled":
            cause = schedule.why_unsendable(delivery.endpoint_status)
            ended = replace(delivery, status=state, cause=cause, finished_at=endpoint.status_since)
            return _of_delivery(connection, ended, endpoint)
        case "scheduled":
            next_step = "Resume the endpoint before then." if endpoint.status == "paused" else _AUTOMATIC
            return _Finding(
                state, f"Scheduled for {_at(delivery.deliver_at)}, as the sender asked.", next_step
            )
        case "paused" if delivery.endpoint_status == "paused":
            summary = f"Paused: the endpoint has been paused since {_at(endpoint.status_since)}."
            return _Finding(state, summary, "Resume the endpoint and it will be sent.")
        case "paused":
            since = _at(pausing.paused_at(connection) or clock.now())
            summary = f"Paused: all sending has been paused on our side since {since}."
            return _Finding("sending_paused", summary, "It will be sent when sending resumes.")
        case _ if endpoint.kind == POLL:
            return _awaiting_poll(connection, delivery, endpoint)
        case "retrying":
            summary = f"Retrying, next at {_at(delivery.due_at)}, because {_clause(delivery.last_error)}."
            last = _last_attempt(connection, delivery)
            # During a hold, a resend would wait like the rest.
            then = f"Then wait. {_TRY_NOW}" if delivery.is_held else "Then wait, or resend to try sooner."
            return _Finding(state, summary, f"{_remedy(last and last.error_code, endpoint)} {then}")
        case "held" if delivery.hold_reason == "circuit_open":
            since = _at(endpoint.failing_since or clock.now())
            summary = f"Held: the endpoint has been failing since {since}. {schedule.ON_HOLD}"
            return _Finding(state, summary, f"{_remedy(endpoint.last_cause, endpoint)} {_TRY_NOW}")
        case "held":
            summary = f"Held: the endpoint asked us to wait until {_at(delivery.held_until)}."
            return _Finding(state, summary, f"{_AUTOMATIC} {_TRY_NOW}")
    return _queued(connection, delivery, endpoint)


def _queued(connection: Connection, delivery: ShownDelivery, endpoint: EndpointRow) -> _Finding:
    if endpoint.batch and delivery.trigger == "first" and delivery.next_attempt_at:
        send_at = delivery.next_attempt_at + timedelta(seconds=endpoint.batch["max_wait"])
        if send_at > clock.now():
            summary = (
                f"Waiting for a batch of {endpoint.batch['max_events']} to fill, or until {_at(send_at)}."
            )
            return _Finding("batching", summary, _AUTOMATIC)
    ahead = _others_ahead(connection, delivery, endpoint.ordered)
    if rate_limit := endpoint.rate_limit or endpoint.customer_rate_limit:
        summary = f"Waiting behind {ahead} at the endpoint's rate limit of {rate_limit:g} a second."
        return _Finding("rate_limited", summary, "Wait, or raise the endpoint's rate limit.")
    if endpoint.ordered:
        summary = f"Waiting behind {ahead}, since this endpoint gets events one at a time, in order."
        return _Finding("waiting_in_order", summary, "Wait, or cancel a delivery that holds up the line.")
    return _Finding("queued", f"Waiting behind {ahead}.", _AUTOMATIC)


def _awaiting_poll(connection: Connection, delivery: ShownDelivery, endpoint: EndpointRow) -> _Finding:
    waiting = "Waiting to be fetched"
    if delivery.tries and delivery.next_attempt_at:
        tried = f"Fetched {plural(delivery.tries, 'time')} and not acknowledged"
        if delivery.waiting_state == "retrying":
            summary = f"{tried}. It can be fetched again from {_at(delivery.next_attempt_at)}."
            return _Finding("retrying", summary, "Fix the consumer and wait, or resend to offer it sooner.")
        waiting = f"{tried}. A poll will get it again, or fail it if that was its last try"
    rate = endpoint.rate_limit or endpoint.customer_rate_limit
    if rate and endpoint.paced_until and endpoint.paced_until > clock.now():
        summary = f"{waiting}. It is held to the endpoint's rate limit of {rate:g} a second."
        return _Finding("rate_limited", summary, "Wait, or raise the endpoint's rate limit.")
    if endpoint.polled_at and endpoint.polled_at > clock.after(-_POLLED_RECENTLY_SECONDS):
        ahead = _others_ahead(connection, delivery, endpoint.ordered)
        summary = f"{waiting}. It is behind {ahead}, and a consumer last asked at {_at(endpoint.polled_at)}."
        next_step = "Acknowledge those before it." if endpoint.ordered else "Wait, or add consumers."
        return _Finding("awaiting_poll", summary, next_step)
    since = (
        _at(endpoint.polled_at)
        if endpoint.polled_at
        else f"the endpoint was added, at {_at(endpoint.created_at)}"
    )
    return _Finding(
        "awaiting_poll",
        f"{waiting}. Nobody has asked since {since}.",
        "Start the consumer. Waiting uses no attempts.",
    )


def _others_ahead(connection: Connection, delivery: ShownDelivery, ordered: bool) -> str:
    names = ("position", "id") if ordered else ("next_attempt_at", "position")
    earlier = tuple_(*deliveries.c[names]) < tuple(getattr(delivery, name) for name in names)
    ahead = select(deliveries.c.position).where(
        deliveries.c.endpoint_id == delivery.endpoint_id, WAITING_DELIVERY, earlier
    )
    count = connection.scalar(select(func.count()).select_from(ahead.limit(_COUNT_AHEAD_UP_TO).subquery()))
    return f"{'at least ' * (count == _COUNT_AHEAD_UP_TO)}{plural(count or 0, 'other')}"


def _at(moment: datetime | None) -> str:
    """Each state that mentions a time has one."""
    assert moment
    return times.exact(moment)


def _clause(sentence: str | None) -> str:
    assert sentence
    return sentence[0].lower() + sentence[1:].removesuffix(".")
