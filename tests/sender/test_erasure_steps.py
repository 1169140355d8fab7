"""No step of an erasure grows with what the customer has, and what it has yet to reach cannot be read."""

from functools import partial
from itertools import pairwise

import pytest
from sqlalchemy import func, select

from bench import seed
from dispatcher.common import ids
from dispatcher.db import tables
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.customers import erasures
from tests.sender.test_endpoints import everything_stored
from tests.support.costs import plan_of, rows_read, watching

MANY = 2500
URL = "http://127.0.0.1:9/hook"


def add_audit_entries(connection, *customer_ids):
    entry = {"actor": "portal:ada@example.com", "action": "endpoint.updated", "after": {"note": "private"}}
    rows = [
        {"id": ids.new("aud"), "customer_id": each, **entry} for each in customer_ids for _ in range(MANY)
    ]
    connection.execute(tables.audit_log.insert(), rows)


def start_erasing(stack, customer_id, monkeypatch):
    """Returns what takes the next step."""
    monkeypatch.setattr(erasures, "_CHUNKS_WHILE_CALLER_WAITS", 0)
    erasures.erase_customer(stack.services, SYSTEM, customer_id)
    return partial(stack.services.database.transact, partial(erasures.remove_some, customer_id))


@pytest.fixture
def laden(start_stack):
    """A stack without workers, and a customer who has many rows in every table that can grow."""
    stack = start_stack(workers=0)
    customer = stack.customer()
    endpoint = customer.endpoint(URL)["id"]
    customer.emit()
    wanted = {"since": "2020-01-01T00:00:00Z", "include": ["pending"]}
    recovery = stack.api.post(f"/v1/endpoints/{endpoint}/recover", wanted)["id"]
    with stack.services.database.write() as connection:
        add_audit_entries(connection, customer.id)
        connection.execute(tables.recoveries.update(), {"finished_at": None})
        members = [{"recovery_id": recovery, "delivery_id": f"dlv_{n}"} for n in range(MANY)]
        connection.execute(tables.recovered.insert(), members)
        counts = {"endpoint_id": endpoint, "succeeded": 1, "failed": 0, "duration_ms": 1}
        connection.execute(tables.traffic.insert(), [{"minute": n, **counts} for n in range(MANY)])
        row = connection.execute(select(tables.endpoints)).one()._asdict()
        row = {column.key: row[column.name] for column in tables.endpoints.c}
        gone = row | {"status": "deleted", "metadata": {"note": "private"}}
        connection.execute(tables.endpoints.insert(), [gone | {"id": ids.new("ep")} for _ in range(MANY)])
    return stack, customer, recovery


def test_each_step_changes_a_bounded_number_of_rows(laden, monkeypatch):
    stack, customer, _ = laden
    unerased = [
        select(tables.audit_log).where(tables.audit_log.c.actor == "portal:ada@example.com"),
        select(tables.endpoints).where(tables.endpoints.c["metadata"].is_not(None)),
        select(tables.recovered),
        select(tables.traffic),
    ]

    def left():
        with stack.services.database.read() as connection:
            return [connection.scalar(select(func.count()).select_from(each.subquery())) for each in unerased]

    counts = [left()]
    step, has_more = start_erasing(stack, customer.id, monkeypatch), True
    counts.append(left())
    while has_more:
        has_more = step()
        counts.append(left())
    assert min(counts[0]) >= MANY
    for table in zip(*counts, strict=True):
        assert max(before - after for before, after in pairwise(table)) <= 1000
    assert counts[-1] == [0] * 4
    stored = everything_stored(stack)
    assert [each for each in ("private", "ada@example.com", URL) if each in stored] == []
    kept = stack.api.every("/v1/audit-log", customer=customer.id, action="endpoint.updated")
    assert [(each["actor"], each["after"]) for each in kept] == [(f"portal:{customer.id}", None)] * MANY


def test_nothing_can_be_read_between_the_steps_and_later_entries_stay_whole(laden, monkeypatch):
    stack, customer, recovery = laden
    api, other = stack.api, stack.customer()
    other.endpoint(f"{URL}/other")
    step, has_more = start_erasing(stack, customer.id, monkeypatch), True
    assert api.get("/v1/audit-log", customer=customer.id)["data"][0]["action"] == "customer.deleted"
    customer.endpoint(f"{URL}/new")
    while has_more:
        entries = api.every("/v1/audit-log")
        assert [each["customer"] for each in entries if each["after"]] == [customer.id, other.id]
        assert "ada@" not in str(entries)
        assert api.get("/v1/audit-log", actor="ada@example.com")["data"] == []
        assert api.get("/v1/recoveries")["data"] == []
        api.get(f"/v1/recoveries/{recovery}", expect=404)
        assert [each["url"] for each in api.every("/v1/endpoints")] == [f"{URL}/new", f"{URL}/other"]
        has_more = step()
    assert f"{URL}/new" in str(api.get("/v1/audit-log", customer=customer.id, limit=1))


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_no_step_reads_past_the_rows_of_others(start_stack, monkeypatch):
    """The customer has a large share of the log, which tempts the planner to scan until it has a chunk."""
    stack = start_stack(workers=0)
    database = stack.services.database
    for name in ("old0", "big0", "new0"):
        stack.api.post("/v1/endpoints", {"customer": name, "url": URL})
    for number, prefix in enumerate(("new", "big", "old")):
        seed.log(database, range(number * MANY, (number + 1) * MANY), prefix, 1, "succeeded")
    with database.write() as connection:
        add_audit_entries(connection, "old0", "big0", "new0")
        # A product may well give each event its customer as a reference.
        references = select(*tables.events.c["id", "customer_id", "created_at", "partition_key"])
        connection.execute(
            tables.event_references.insert().from_select(tables.event_references.c.keys(), references)
        )
    seed.settle(database)
    step = start_erasing(stack, "big0", monkeypatch)
    while stack.api.get("/v1/cleanups")["data"][0]["remaining"] == MANY:
        step()
    with watching(stack.services) as (statements, _):
        step()
    with database.read() as connection:
        plans = [plan_of(connection, *each) for each in statements if each[0].startswith("SELECT")]
        assert 0 < max(rows_read(connection, each) for each in plans) <= 201
