"""No filter, and no pair of filters, makes a statement read more than a window of a list."""

import re
from functools import partial
from unittest import mock

import pytest

from dispatcher.contract.inputs import DeliveryQuery, EventQuery
from dispatcher.db import paging, windows
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.operations.deliveries import deliveries, recoveries, selections
from dispatcher.operations.events import events, lookups
from dispatcher.operations.reports import search
from tests.lists.filters import BIG, NOT_FILTERS, can_ask, listings
from tests.lists.skewed_log import BIG_ENDPOINT, START, SkewedLog
from tests.support.costs import PARTITION, plan_of, rows_read, sqlite_steps, watching

WINDOW = 20
# A row of a window may cost a few lookups, and a window may be tried in each of several indexes.
MOST_ROWS = 15 * WINDOW
MOST_SQLITE_STEPS = 100
LISTED = r"webhook_(?:events|event_references|deliveries|attempts|audit_log|recover\w+)" + PARTITION


def test_every_filter_of_every_list_has_values_here():
    for name, listing in listings(SkewedLog(48)).items():
        assert set(listing.query.__struct_fields__) - NOT_FILTERS == listing.filters.keys() - {"patterns"}, (
            name
        )


@pytest.fixture(scope="module")
def log():
    return SkewedLog(6000)


@pytest.fixture(scope="module")
def copies(log, open_services, request):
    """Of the log. PostgreSQL has one with the statistics of its oldest rows, and one with fresh ones."""
    first = open_services()
    if first.database.is_sqlite:  # Where we never gather statistics.
        log.store(first.database)
        return [first]
    log.store(first.database, slice(0, 300))
    analyze(first)
    log.store(first.database, slice(300, None))
    first.database.close()
    second = open_services(request.getfixturevalue("postgres").create_database(first.settings.database_url))
    analyze(second)
    return [first, second]


@pytest.fixture
def services(copies):
    return copies[-1]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "LARGEST", WINDOW)
    monkeypatch.setattr(windows, "SIZES", (WINDOW, WINDOW))
    monkeypatch.setattr(paging, "COUNT_UP_TO", WINDOW // 2)
    # What came of a listed recovery is counted over all of its deliveries, whatever the filters.
    monkeypatch.setattr(recoveries, "_view", lambda _connection, _actor, run: run)
    monkeypatch.setattr(lookups, "_NEWEST_EVENTS", WINDOW)
    monkeypatch.setattr(lookups, "_REFERRING_EVENTS", WINDOW)


def analyze(services):
    with services.database.read() as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")


def windows_in(services, statements):
    """PostgreSQL also gets the narrow statements that find a window's partitions."""
    return len([each for each in statements if services.database.is_sqlite or "next_keys" in each[0]])


def too_costly(copies, calls, tables=LISTED):
    """`calls` are functions of the services, by their purposes. Returns the costs of those that read much."""
    sent, found = {}, {}
    for purpose, call in calls.items():
        with watching(copies[0]) as (statements, _):
            call(copies[0])
        sent |= {repr(each): (purpose, each) for each in statements if re.search(tables, each[0])}
    assert sent
    for number, copy in enumerate(copies):
        with copy.database.read() as connection:
            for purpose, statement in sent.values():
                if copy.database.is_sqlite:
                    cost, most = sqlite_steps(connection, *statement), MOST_SQLITE_STEPS
                else:
                    cost, most = rows_read(connection, plan_of(connection, *statement), tables), MOST_ROWS
                if cost > most:
                    found[number, purpose] = cost
    return found


@pytest.mark.slow
@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("name", listings(SkewedLog(48)))
def test_each_statement_of_each_pair_of_filters_reads_a_window(log, copies, name):
    listing, alone = listings(log)[name], [{"with_count": True}, {"cursor": paging.OLDEST}]
    calls = {
        f"{actor.name} {given} {page}": partial(listing.load, actor=actor, given=given, limit=3, **page)
        for actor in listing.actors
        for given in listing.pairs(actor)
        for page in (alone if len(given) < 2 else [{}])
        if can_ask(actor, given)
    }
    is_of_customers = name in ("endpoints", "customers", "applications")
    assert too_costly(copies, calls, "webhook_(endpoints|customers)" if is_of_customers else LISTED) == {}


@pytest.mark.slow
@pytest.mark.usefixtures("small_windows")
def test_a_search_reads_little_of_a_reference_that_others_share(copies):
    calls = {
        f"{actor.name} {typed}": partial(search.search, actor=actor, text=typed)
        for actor in (SYSTEM, BIG, Actor("late", "customer", "late"), Actor("small", "customer", "small3"))
        for typed in ("common", "old", "OLD", "rare", "Order 7")
    }
    assert too_costly(copies, calls) == {}


@pytest.mark.slow
def test_a_list_that_an_index_serves_is_one_window(services):
    shared = [{}, {"customer": "big"}, {"customer": "none"}, {"type": "rare"}, {"reference": "rare"}]
    narrower = [
        {"endpoint": BIG_ENDPOINT},
        {"customer": "big", "endpoint": BIG_ENDPOINT, "status": "pending"},
    ]
    narrower += [{"status": "failed"}, {"cause": "http_500"}, {"replay": "failed"}, {"event": "evt_none"}]
    for operation, query in [
        *((events.list_events, EventQuery(**each)) for each in [*shared, {"reference": "old"}]),
        *((deliveries.list_deliveries, DeliveryQuery(**each)) for each in shared + narrower),
    ]:
        with watching(services) as (statements, _):
            page = operation(services, SYSTEM, query)
        # A reference's events may be spread over more days than one statement sees.
        assert windows_in(services, statements) <= (2 if query.reference else 1), query
        assert page.searched_to is None


@pytest.mark.slow
@pytest.mark.usefixtures("small_windows")
def test_a_page_stops_after_its_windows_and_holds_a_connection_for_only_one(services):
    query = DeliveryQuery(channel="none", with_count=True)
    with (
        watching(services) as (statements, _),
        mock.patch.object(services.database, "read", wraps=services.database.read) as read,
    ):
        page = deliveries.list_deliveries(services, BIG, query)
    assert windows_in(services, statements) == read.call_count == 1 + len(windows.SIZES)
    assert (page.data, page.count, page.count_is_partial) == ([], 0, True)
    assert page.next_cursor


@pytest.mark.slow
@pytest.mark.usefixtures("small_windows")
def test_a_rare_filter_finds_its_old_rows_in_one_page_beside_a_common_one(log, services):
    for name, given in [
        ("deliveries", {"customer": "big", "type": "rare"}),
        ("deliveries", {"endpoint": BIG_ENDPOINT, "cause": "cancelled"}),
        ("deliveries", {"customer": "big", "reference": "rare"}),
        ("events", {"customer": "big", "type": "rare"}),
        ("audit log", {"customer": "big", "action": "rare"}),
    ]:
        listing = listings(log)[name]
        page = listing.load(services, SYSTEM, given, limit=10)
        assert ([each.id for each in page.data], page.next_cursor) == (listing.expected(SYSTEM, given), None)
        assert page.data


@pytest.mark.slow
def test_a_recoverys_count_starts_from_an_index(services):
    """It must be exact, so it has no window."""
    calls = {
        f"{include} {given}": partial(
            selections.count,
            actor=SYSTEM,
            selection=selections.Selection(
                include=(include,), filters=DeliveryQuery(customer="small3", **given), endpoints=["ep_small3"]
            ),
        )
        for include in ("failed", "skipped", "succeeded", "pending", "unrouted")
        for given in ({}, {"channel": "none"}, {"type": "common"}, {"since": START}, {"cause": "http_500"})
    }
    if not services.database.is_sqlite:
        assert too_costly([services], calls) == {}
        return
    with watching(services) as (statements, _):
        for call in calls.values():
            call(services)
    with services.database.read() as connection:  # With no statistics, it may start from the type's index.
        plans = [connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", given) for sql, given in statements]
        assert [row for plan in plans for row in plan if re.match(f"SCAN {LISTED}", row[-1])] == []
