"""The ranges of indexes that hold all the deliveries which a query's filters can match."""

from collections.abc import Sequence
from typing import Any, get_args

from sqlalchemy import Column, ColumnElement, select

from dispatcher.contract.fields import DeliveryStatus
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.db.index_ranges import Range
from dispatcher.db.tables import IS_UNSUCCESSFUL, deliveries, endpoints, event_references, events, recovered
from dispatcher.engine.access import Actor, own_range, visible
from dispatcher.operations.events.lookups import Matches

_columns = deliveries.c


def of_owner(actor: Actor, query: DeliveryQuery, statuses: Sequence[str] = ()) -> Range:
    """The endpoint's, or else the customer's, or else everyone's."""
    equal: dict[Column[Any], Sequence[str]] = {}
    if query.endpoint:
        equal[_columns.endpoint_id] = [query.endpoint]
    elif customer := actor.stored_customer(query.customer):
        equal[_columns.customer_id] = [customer]
    elif not statuses:
        return own_range(actor, [_columns.id])
    if statuses:
        equal[_columns.status] = statuses
    only_if = [endpoint_is_visible(actor, query)] if query.endpoint else []
    return Range(
        [_columns.id],
        equal,
        IS_UNSUCCESSFUL if statuses else None,
        only_if,
        is_in_default_partition=bool(statuses),
    )


def endpoint_is_visible(actor: Actor, query: DeliveryQuery) -> ColumnElement[bool]:
    its = select(endpoints.c.id).where(endpoints.c.id == query.endpoint)
    return its.where(visible(actor, endpoints, query.customer)).correlate(None).exists()


def ranges(
    actor: Actor, query: DeliveryQuery, matches: Matches, statuses: Sequence[str], own: Range
) -> list[Range]:
    """The likeliest to be short is first."""
    key, found = [_columns.id], []
    if matches.events is not None:
        found.append(
            Range([events.c.id], {events.c.id: matches.stored_events(actor)}, through=_columns.event_id)
        )
    if matches.references is not None:
        # A recovery may make a delivery long after its event, so the references' order is not the log's.
        referring = {event_references.c.reference: matches.references}
        found.append(Range([event_references.c.event_id], referring, through=_columns.event_id))
    if query.recovery:
        found.append(Range([recovered.c.delivery_id], {recovered.c.recovery_id: [query.recovery]}))
    if query.replay:
        found.append(
            Range(key, {_columns.replay: [query.replay]}, "replay IS NOT NULL", is_in_default_partition=True)
        )
    owners = [of_owner(actor, query, statuses) if statuses and "succeeded" not in statuses else own]
    others = []
    if query.cause:
        with_cause = {_columns.status: statuses or get_args(DeliveryStatus), _columns.cause: [query.cause]}
        others.append(Range(key, with_cause, "cause IS NOT NULL", is_in_default_partition=True))
    if matches.exact_types is not None:
        others.append(Range(key, {_columns.type: matches.exact_types}))
    return found + owners + others
