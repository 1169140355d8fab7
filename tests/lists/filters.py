"""Each list that grows: how to ask for it, values for each of its filters, and what each filter means."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import combinations, product
from operator import itemgetter
from typing import NamedTuple

from dispatcher.common import ids
from dispatcher.contract.inputs import (
    AuditQuery,
    DeliveryQuery,
    EndpointQuery,
    EventQuery,
    LogQuery,
    PageQuery,
)
from dispatcher.db import tables
from dispatcher.engine import audit, customers
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.operations.deliveries import deliveries, recoveries
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.events import events, lookups
from dispatcher.operations.svix import applications, delivery_log
from dispatcher.operations.svix.shapes import queries as svix
from dispatcher.operations.svix.shapes.queries import Status
from tests.lists.skewed_log import BIG_ENDPOINT, BIG_RECOVERY, FAILING_ENDPOINT, SMALL_RECOVERY, moment_of

BIG = Actor("portal", "customer", "big")
NOT_FILTERS = {
    "limit",
    "cursor",
    "with_count",
    "iterator",
    "order",
    "with_content",
    "with_msg",
    "expanded_statuses",
}


class Filter(NamedTuple):
    values: list
    # Takes a row of the log and one of the values.
    passes: Callable


class Listing(NamedTuple):
    query: type
    filters: dict[str, Filter]
    # Takes the services, the actor, the filters and the fields of a `PageQuery`.
    load: Callable
    # All that it has without a filter, newest first.
    rows: list[dict]
    actors: tuple[Actor, ...] = (SYSTEM, BIG)

    def pairs(self, actor):
        """No filter, each filter and each pair of filters, with each of their values.

        If staff ask too, they cover each value beside a customer, so the customer takes every third pair.
        """
        step = 3 if actor.customer and SYSTEM in self.actors else 1
        for names in (names for count in range(3) for names in combinations(self.filters, count)):
            every = list(product(*(self.filters[name].values for name in names)))
            for values in every[::-step] if names[1:] else every:
                yield completed(dict(zip(names, values, strict=True)))

    def expected(self, actor, given):
        return [
            row["id"]
            for row in self.rows
            if actor.customer in (None, row.get("delivery", row).get("customer_id", row["id"]))
            and all(self.filters[name].passes(row, value) for name, value in given.items())
        ]


def completed(given):
    return {"recovery": BIG_RECOVERY, **given} if "outcome" in given else given


def equal(column, *values):
    return Filter(list(values), lambda row, value: row[column] == value)


def holding(column, *values):
    return Filter(list(values), lambda row, value: value in row[column])


def of(parent, inner):
    return Filter(inner.values, lambda row, value: inner.passes(row[parent], value))


def listings(log):
    """By name. `patterns` stands for what is typed into a page's filter for event types."""

    def newest(table, *order):
        return sorted(log.rows[table], key=itemgetter(*order, "id"), reverse=True)

    def made_at(row):
        return row.get("created_at") or ids.created_at(row["id"])

    early, late = moment_of(log.size // 3), moment_of(log.size * 9 // 10)
    customer = equal("customer_id", "big", "small3")
    period = {
        "since": Filter([early, late], lambda row, value: made_at(row) >= value),
        "until": Filter([early], lambda row, value: made_at(row) < value),
    }
    reference, channel = holding("references", "common", "old", "rare"), holding("channels", "common", "none")
    types = {
        "type": equal("type", "common", "rare"),
        "patterns": Filter(
            [["old.*"], ["old.kind1", "rare", "none"]],
            lambda row, value: any(fnmatchcase(row["type"], each) for each in value),
        ),
    }
    of_deliveries = {
        "customer": customer,
        **period,
        **types,
        "reference": of("event", reference),
        "channel": of("event", channel),
        "endpoint": equal("endpoint_id", BIG_ENDPOINT, FAILING_ENDPOINT),
        "event": equal("event_id", log.rows[tables.events][7]["id"]),
        "status": equal("status", "succeeded", "failed", "cancelled"),
        "cause": equal("cause", "http_500", "none"),
        "replay": equal("replay", "succeeded", "failed"),
        "recovery": holding("recoveries", BIG_RECOVERY, SMALL_RECOVERY),
        "outcome": equal("status", "succeeded", "failed"),
    }
    of_entries = {
        "customer": customer,
        **period,
        "actor": Filter(["key:common", "old", "rare"], lambda row, value: row["actor"].endswith(value)),
        "action": equal("action", "common", "old", "rare", "none"),
        "target": equal("target", "common", "old", "rare", "none"),
    }
    of_messages = {
        "channel": channel,
        "tag": reference,
        "before": period["until"],
        "after": Filter([early, late], lambda row, value: row["created_at"] > value),
        "event_types": Filter([["common"], ["rare", "none"]], lambda row, value: row["type"] in value),
    }
    ours = {Status.SUCCESS: ["succeeded"], Status.FAIL: ["failed"], Status.PENDING: []}
    of_attempted = of_messages | {
        "channel": of("event", channel),
        "tag": of("event", reference),
        "status": Filter(list(ours), lambda row, value: row["status"] in ours[value]),
    }
    of_attempts = of_messages | {
        name: of("delivery", of_attempted[name]) for name in ("channel", "tag", "event_types")
    }
    of_attempts["status"] = Filter(
        [Status.SUCCESS, Status.FAIL], lambda row, value: bool(row["error_code"]) == (value is Status.FAIL)
    )
    of_attempts["status_code_class"] = equal("status_code", 500, 300)
    statuses = {row["customer_id"]: row["status"] for row in log.rows[tables.endpoints]}
    of_applications = {
        "exclude_apps_with_no_endpoints": Filter([True], lambda row, _: statuses[row["id"]] != "deleted"),
        "exclude_apps_with_disabled_endpoints": Filter(
            [True], lambda row, _: statuses[row["id"]] != "disabled"
        ),
        "exclude_apps_with_svix_play_endpoints": Filter([True], lambda *_: True),
    }
    all_events, all_customers = newest(tables.events, "created_at"), newest(tables.customers, "created_at")
    failing = [row for row in newest(tables.deliveries) if row["endpoint_id"] == FAILING_ENDPOINT]
    attempts = newest(tables.attempts, "delivery_id")
    return {
        "deliveries": Listing(
            DeliveryQuery,
            of_deliveries,
            _typed(deliveries.list_deliveries, DeliveryQuery),
            newest(tables.deliveries),
        ),
        "events": Listing(
            EventQuery,
            {"customer": customer, **period, **types, "reference": reference, "channel": channel},
            _typed(events.list_events, EventQuery),
            all_events,
        ),
        "audit log": Listing(
            AuditQuery,
            of_entries,
            _plain(audit.list_entries, AuditQuery),
            newest(tables.audit_log),
            (SYSTEM,),
        ),
        "recoveries": Listing(
            LogQuery,
            {
                "customer": equal("customer_id", "small3", "none"),
                "since": period["since"],
                "until": period["until"],
            },
            _plain(recoveries.list_recoveries, LogQuery),
            newest(tables.recoveries),
            (SYSTEM,),
        ),
        "endpoints": Listing(
            EndpointQuery,
            {
                "customer": customer,
                "status": equal("status", "active", "disabled", "paused"),
                "version": equal("payload_version", "v2"),
                "has_version": Filter(
                    [True, False], lambda row, value: bool(row["payload_version"]) == value
                ),
            },
            _plain(endpoints.list_endpoints, EndpointQuery),
            [row for row in newest(tables.endpoints) if row["status"] != "deleted"],
        ),
        "customers": Listing(PageQuery, {}, _plain(customers.list_customers, PageQuery), all_customers),
        "applications": Listing(svix.ApplicationQuery, of_applications, _applications, all_customers),
        "messages": Listing(svix.MessageQuery, of_messages, _messages, all_events, (BIG,)),
        "attempted messages": Listing(svix.AttemptedQuery, of_attempted, _attempted, failing, (BIG,)),
        "attempts": Listing(
            svix.AttemptQuery,
            of_attempts,
            _attempts,
            [row for row in attempts if row["delivery"]["endpoint_id"] == FAILING_ENDPOINT],
            (BIG,),
        ),
    }


def can_ask(actor, given):
    return not (actor.customer and "customer" in given) and not {"type", "patterns"} <= given.keys()


def _plain(operation, kind):
    return lambda services, actor, given, **page: operation(services, actor, kind(**given, **page))


def _typed(operation, kind):
    def load(services, actor, given, **page):
        given, matches = dict(given), lookups.NOTHING_TYPED
        if patterns := given.pop("patterns", None):
            typed = {name: given.pop(name) for name in ("event", "reference") if name in given}
            matches = lookups.Matches(
                *([typed[name]] if name in typed else None for name in ("event", "reference")),
                lookups.resolve(services, actor, types=patterns).matches.types,
            )
        return operation(services, actor, kind(**given, **page), matches=matches)

    return load


def _applications(services, actor, given, **page):
    return applications.list_applications(services, actor, PageQuery(**page), svix.ApplicationQuery(**given))


def _messages(services, actor, given, **page):
    query = svix.MessageQuery(**given)
    return events.list_events(services, actor, EventQuery(**page, **query.filters()), types=query.event_types)


def _attempted(services, actor, given, **page):
    query = svix.AttemptedQuery(**given)
    theirs = DeliveryQuery(endpoint=FAILING_ENDPOINT, **query.filters(), **page)
    return delivery_log.list_deliveries(services, actor, theirs, query.event_types, query.status)


def _attempts(services, actor, given, **page):
    query = svix.AttemptQuery(**given)
    theirs = DeliveryQuery(endpoint=FAILING_ENDPOINT, reference=query.tag, channel=query.channel, **page)
    found = delivery_log.list_attempts(services, actor, theirs, query)
    found.data = [each.attempt for each in found.data]
    return found
