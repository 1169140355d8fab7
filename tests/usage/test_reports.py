"""The API's periods, groups, pages and access."""

import csv
import io
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import combinations_with_replacement

import pytest

from dispatcher.client import Client
from dispatcher.operations.reports import usage
from tests.usage.steps import SIZE, record, sum_all, totals

DAYS = [date(2024, 11, 29) + timedelta(days=n) for n in range(70)]
ROWS = [
    (customer, kind, day, 1 + (number + index) % 5)
    for index, day in enumerate(DAYS)
    for number, (customer, kind) in enumerate([("b", "x"), ("a", "y"), ("a", "x"), ("-c", "x")])
]


@pytest.fixture(scope="module", params=["unsummed", "half summed", "summed"])
def past(idle, request):
    """An environment whose usage is ROWS."""
    api, rows = idle.api.new_environment(), []
    for customer, *rest in ROWS:
        rows.append((f"{api.environment}~{customer}", *rest))
    summed = {"unsummed": 0, "half summed": 1, "summed": 3}[request.param]
    record(idle, [row for index, row in enumerate(rows) if index % 3 < summed])
    sum_all(idle)
    record(idle, [row for index, row in enumerate(rows) if index % 3 >= summed])
    return api


def expected(since=date.min, until=date.max, interval="day", group_by="", customer=None):
    sums = Counter()
    for whose, kind, day, events in ROWS:
        if since <= day < until and customer in (None, whose):
            period = str(day.replace(day=1) if interval == "month" else day)
            sums[period, whose * ("customer" in group_by), kind * ("type" in group_by)] += events
    return sorted((*key, events) for key, events in sums.items())


def shown(rows):
    return [(row["period"], row.get("customer", ""), row.get("type", ""), int(row["events"])) for row in rows]


@pytest.mark.parametrize("interval", ["day", "month"])
def test_every_grouping_has_its_rows_in_order(past, interval):
    for group_by in ("", "customer", "type", "customer,type", "type,customer"):
        for customer in (None, "a", "nobody"):
            query = {"interval": interval, "group_by": group_by, "customer": customer}
            assert shown(past.get("/v1/usage", **query)["data"]) == expected(**query)


def test_months_are_exact_for_any_bounds(past):
    bounds = [
        "2024-11-30",
        "2024-12-01",
        "2024-12-02",
        "2024-12-31",
        "2025-01-01",
        "2025-01-15",
        "2025-02-03",
    ]
    for since, until in combinations_with_replacement(map(date.fromisoformat, bounds), 2):
        query = {"since": since, "until": until, "interval": "month", "group_by": "customer"}
        assert shown(past.every("/v1/usage", **query, limit=2)) == expected(**query), query


@pytest.mark.parametrize(("interval", "limit", "size"), [("day", 38, 40), ("month", 1, 4)])
def test_pages_hold_whole_periods(past, interval, limit, size):
    query, pages, cursor = {"interval": interval, "group_by": "customer,type"}, [], None
    while cursor or not pages:
        page = past.get("/v1/usage", **query, limit=limit, cursor=cursor)
        pages.append(shown(page["data"]))
        cursor = page["next_cursor"]
    assert [row for page in pages for row in page] == expected(**query)
    assert size <= len(pages[0]) <= 2 * size
    periods = [period for page in pages for period in {row[0] for row in page}]
    assert len(periods) == len(set(periods))


def test_a_time_takes_in_its_whole_day(past):
    def days(since, until):
        rows = past.call("GET", f"/v1/usage?since={since}&until={until}")["data"]
        return [int(row["period"][-2:]) for row in rows]

    assert days("2024-12-03", "2024-12-05") == days("2024-12-03T00:00:00Z", "2024-12-05T00:00:00Z") == [3, 4]
    assert days("2024-12-03T23:59:59Z", "2024-12-05T00:00:00.001Z") == [3, 4, 5]
    assert days("2024-12-03T01:00:00+02:00", "2024-12-05T02:00:00+02:00") == [2, 3, 4]
    assert len(days("0001-01-01", "9999-12-31")) == len(DAYS)


def test_the_client_reads_rows_and_the_file(past):
    with Client(past.url, past.key, environment=past.environment) as client:
        query = {"since": DAYS[0], "until": datetime(2024, 11, 30, tzinfo=UTC)}
        [first, *_] = rows = list(client.list_usage(**query, group_by=["type", "customer"]))
        assert (len(rows), first.period, first.customer, first.type) == (4, DAYS[0], "-c", "x")
        assert client.export_usage(**query, group_by="customer").decode("utf-8-sig").splitlines()[:2] == [
            '"period","customer","events","bytes","deliveries","attempts","succeeded","failed"',
            f'"2024-11-29","\'-c","4","{4 * SIZE}","0","0","0","0"',
        ]


@pytest.mark.slow
def test_a_file_holds_every_page(idle):
    api, customers = idle.api.new_environment(), usage.ROWS_A_PAGE // 2 + 1
    record(idle, [(f"{api.environment}~c{n}", "t", day, 1) for day in DAYS[:3] for n in range(customers)])
    page = api.get("/v1/usage", group_by="customer")
    assert (len(page["data"]), bool(page["next_cursor"])) == (2 * customers, True)
    response = api.request("GET", "/v1/usage.csv?group_by=customer")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    rows = shown(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    assert len(rows) == len(set(rows)) == 3 * customers


@pytest.mark.parametrize("path", ["/v1/usage", "/v1/usage.csv"])
def test_a_customers_key_sees_their_own_alone(idle, path):
    ours, theirs = idle.customer(), idle.customer()
    ours.emit()
    theirs.emit_many(2)
    own = idle.api_with("customer", ours.id)
    for _ in ("before they are summed", "and after"):
        text = own.request("GET", f"{path}?group_by=customer").text
        assert (ours.id in text, theirs.id in text, totals(own)["events"]) == (True, False, 1)
        sum_all(idle)
    own.get(path, expect=404, customer=theirs.id)
    for refused in (idle.api_with("integration", ours.id), idle.api_with("emit")):
        refused.get(path, expect=403)
    assert idle.api_with("read").request("GET", path).ok


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("since", "yesterday"),
        ("since", "2025-02-30"),
        ("since", "2025-02-03T09:30:00"),
        ("since", "0001-01-01T00:00:00+02:00"),
        ("until", "9999-12-31T12:00:00Z"),
        ("until", "2024-12-31"),
        ("interval", "week"),
        ("group_by", "endpoint"),
        ("customer", "test~acme"),
        ("cursor", "WyJ4Il0"),
        ("limit", "0"),
    ],
)
def test_bad_input_names_its_field(idle, field, value):
    for path in ("/v1/usage", "/v1/usage.csv"):
        assert idle.api.get(path, expect=422, **{"since": "2025-01-01", field: value})["field"] == field
