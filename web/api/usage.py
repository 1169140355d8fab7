from functools import partial

from flask import Response

from dispatcher.contract.usage import UsageQuery, UsageReport
from dispatcher.engine.access import Actor
from dispatcher.operations.reports import usage
from dispatcher.views import Page, Usage
from dispatcher.web.api import exports
from dispatcher.web.api.routes import route
from dispatcher.web.context import services


@route("GET", "/v1/usage", permission="account")
def list_usage(actor: Actor, query: UsageQuery) -> Page[Usage]:
    """Count events, deliveries and attempts by the day or the month. Days are in UTC, and come oldest first.

    `since` is included and `until` is not. A time within a day takes in that whole day: `since` rounds down,
    and `until` rounds up. A page holds whole periods, so it may have more than `limit` rows.
    """
    return usage.list_usage(services(), actor, query, query.cursor, query.limit)


@route("GET", "/v1/usage.csv", permission="account")
def export_usage(actor: Actor, query: UsageReport) -> Response:
    """Download usage as CSV. It holds the rows of all pages of `/v1/usage`."""
    columns = ["period", *query.groups, *usage.COUNTS]
    return exports.as_csv("usage", columns, partial(usage.list_usage, services(), actor, query))
