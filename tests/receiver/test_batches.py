"""The dispatcher's batches: one inbox row for each event, all of them or none."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher import testing
from dispatcher.contract import wire
from dispatcher.receiver import Router, verify
from tests.receiver import handlers, providers
from tests.receiver.providers import SECRET


def envelope(event_id, event_type="invoice.paid"):
    return wire.envelope(event_id, event_type, "2026-01-31T09:30:00.000Z", "acme", b'{"total": 1.10}')


def batch(*event_ids):
    batch_id, data = wire.batch_id(event_ids), wire.batch_data(map(envelope, event_ids))
    body = wire.envelope(batch_id, wire.BATCH_TYPE, "2026-01-31T09:30:00.000Z", "acme", data)
    return providers.standard(body, batch_id).with_headers({"webhook-attempt-id": "att_1"})


def test_events_are_handled_in_the_order_of_their_batch(harness):
    router, seen = Router(), []
    router.on("invoice.paid")(lambda event, _: seen.append((event.id, event.tenant, event.body)))
    assert harness.post(batch("c", "a", "b"), "shared/acme").json == {"status": "accepted"}
    harness.drain(router)
    assert seen == [(each, "acme", envelope(each)) for each in "cab"]
    assert len(harness.entries(id="att_1")) == 3


def test_overlapping_batches_at_once_store_each_event_once(harness):
    requests = [batch(*"abcdefgh"[start:][::step]) for start in range(6) for step in (1, -1)]
    with ThreadPoolExecutor(len(requests)) as pool:
        assert {each.status_code for each in pool.map(harness.post, requests)} == {200}
    assert harness.post(batch("a", "h")).json == {"status": "duplicate"}
    assert harness.post(batch("a", "i", "i")).json == {"status": "accepted"}
    harness.drain(handlers.router)
    assert harness.effects() == list("abcdefghi")


def test_a_batch_is_stored_whole_or_not_at_all(lite):
    lite.execute(
        "CREATE TRIGGER full BEFORE INSERT ON webhook_inbox_events WHEN NEW.event_id = 'c'"
        " BEGIN SELECT RAISE(FAIL, 'no'); END"
    )
    assert (lite.post(batch("a", "b", "c")).status_code, lite.entries()) == (500, [])


def test_logs_and_metrics_tell_of_each_event_and_count_one_request(lite, caplog):
    lite.send("a")
    caplog.set_level(logging.INFO, "dispatcher")
    lite.post(sent := batch("a", "b", "c"))
    lines = [json.loads(record.message) for record in caplog.records]
    outcomes = [(each["event_id"], each["outcome"]) for each in lines]
    assert outcomes == [("a", "duplicate"), ("b", "enqueued"), ("c", "enqueued")]
    assert {each["batch_id"] for each in lines} == {sent.headers["webhook-id"]}
    counts = [lite.metric(f"{name}_total") for name in ("received", "verified", "enqueued", "duplicate")]
    assert counts == [2, 2, 3, 1]


@pytest.mark.parametrize(
    "change",
    [
        {"data": []},
        {"data": [1]},
        {"data": {"id": "a"}},
        {"data": [{"id": "a", "type": "payout"}]},
        {"data": [json.loads(envelope("a")), json.loads(envelope(""))]},
        {"customer": "another"},
        {"type": "payout.batch"},
        {"id": "bat_another"},
    ],
)
def test_what_only_resembles_a_batch_is_stored_as_it_came(lite, change):
    real = batch("a")
    body = json.dumps(json.loads(real.body) | change).encode()
    assert lite.post(providers.standard(body, real.headers["webhook-id"])).status_code == 200
    [entry] = lite.entries()
    assert lite.inbox.get(entry.inbox_id).body == body


def test_verify_lists_the_events_of_any_request():
    found = batch("a", "b").verify().events
    assert [(each.id, each.type, each.body) for each in found] == [
        (each, "invoice.paid", envelope(each)) for each in "ab"
    ]
    assert found[0].payload["data"] == {"total": 1.1}
    [alone] = providers.standard().verify().events
    assert (alone.id, alone.body) == ("evt_1", providers.BODY)
    assert providers.slack(b'{"type": "url_verification", "challenge": "a"}').verify().events == ()


def test_a_test_suite_can_make_a_batch():
    wanted = [{"type": "invoice.paid", "data": {"n": 1}, "id": "a"}, {"type": "invoice.sent", "data": 2}]
    first, second = verify(*testing.signed_batch(SECRET, wanted, customer="acme"), SECRET).events
    assert (first.id, first.payload["customer"]) == ("a", "acme")
    assert (second.type, second.payload["data"]) == ("invoice.sent", 2)
