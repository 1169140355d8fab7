"""Each endpoint gets one shape of an event, however the event reaches it."""

import json
import threading

import pytest
from standardwebhooks import Webhook
from werkzeug.serving import make_server

from tests.destinations.consumers import poll
from tests.receiver.conftest import lite, migrated_file
from tests.receiver.providers import SECRET
from tests.receiver.test_our_sender import AWKWARD
from tests.versions.invoices import OLDEST, SHAPES, V2, V10, describe, shape_in

__all__ = ["lite", "migrated_file"]

MISSED = {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]}
IN_EUROS = [{"path": "total.currency", "value": "EUR"}]
UNCHANGED = "function handler(webhook) { return webhook }"


def test_each_endpoint_gets_one_shape_under_one_id_with_one_row(customer, api, sink):
    wanted = {
        None: (None, OLDEST),
        "v1": (None, OLDEST),
        "v2": ("v2", V2),
        "v9": ("v2", V2),
        "v10": ("v10", V10),
        "v11": ("v10", V10),
    }
    hooks = {version: sink.hook() for version in wanted}
    made = {version: customer.endpoint(hook, version=version) for version, hook in hooks.items()}
    event = customer.emit(**SHAPES)
    rows = sorted((each["endpoint"], each["version"], each["status"]) for each in customer.settle())
    assert rows == sorted((made[each]["id"], wanted[each][0], "succeeded") for each in wanted)
    for version, hook in hooks.items():
        [sent] = hook.requests
        body = Webhook(made[version]["secret"]).verify(sent.body, sent.headers)
        assert (sent.event_id, body["id"], shape_in(body)) == (event["id"], event["id"], wanted[version])
        assert sent.headers.get("webhook-version") == wanted[version][0]
    assert len(api.every("/v1/events", customer=customer.id)) == 1
    assert list(api.get(f"/v1/events/{event['id']}")["versions"].items()) == [("v2", V2), ("v10", V10)]


def test_a_shape_keeps_its_bytes(customer, api, sink):
    customer.endpoint(enveloped := sink.hook(), version="v2")
    customer.endpoint(bare := sink.hook(), version="v2", body_format="raw")
    body = b'{"customer": "%s", "type": "a", "data": 1, "versions": {"v2":  %s }}'
    event = api.post("/v1/events", data=body % (customer.id.encode(), AWKWARD))
    assert enveloped.wait()[0].body.endswith(b'"version":"v2","data":%s}' % AWKWARD)
    assert bare.wait()[0].body == AWKWARD
    assert AWKWARD in api.request("GET", f"/v1/events/{event['id']}").content


def test_a_body_in_the_oldest_shape_is_the_same_as_without_versions(live, sink):
    live.endpoint(unpinned := sink.hook())
    live.endpoint(pinned := sink.hook(), version="v2")
    at = "2027-01-01T00:00:00.000Z"
    events = [live.emit(timestamp=at, data=OLDEST), live.emit(timestamp=at, **SHAPES)]
    body = '{"id":"%s","type":"invoice.paid","timestamp":"%s","customer":"%s","data":%s}'
    expected = [(body % (each["id"], at, live.id, json.dumps(OLDEST))).encode() for each in events]
    assert sorted(each.body for each in unpinned.wait(2)) == expected
    assert unpinned.requests[0].header_names == unpinned.requests[1].header_names
    assert expected[0] in [each.body for each in pinned.wait(2)]


def test_retries_resends_and_the_log_keep_their_bytes_after_an_upgrade(customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook(500, 200).hold(), version="v2")
    event = customer.emit(**SHAPES)
    [first] = hook.wait()
    customer.change(endpoint, version="v10")
    hook.release()
    delivery = customer.delivery(event, status="succeeded", attempt_count=2)
    api.post(f"/v1/deliveries/{delivery['id']}/resend")
    attempts = customer.delivery(event, replay="succeeded", version="v2")["attempts"]
    logged = [api.request("GET", f"/v1/attempts/{each['id']}/body").content for each in attempts]
    assert logged == [each.body for each in hook.requests] == [first.body] * 3
    customer.emit(**SHAPES)
    assert [shape_in(each.json) for each in hook.wait(4)[2:]] == [("v2", V2), ("v10", V10)]


def test_a_filter_reads_its_endpoints_shape(customer, sink):
    made = [customer.endpoint(sink.hook(), version=each, filter=IN_EUROS) for each in (None, "v2")]
    event = customer.emit(**SHAPES)
    customer.settle()
    verdicts = {each["endpoint"]: each["code"] for each in customer.verdicts(event)}
    assert [verdicts[each["id"]] for each in made] == ["filtered", "delivered"]


def test_upgrading_with_a_new_filter_cancels_nothing_that_waits_in_the_old_shape(customer, sink):
    large = [{"path": "amount", "op": "gt", "value": 1}]
    endpoint = customer.endpoint(hook := sink.hook(), filter=large, status="paused")
    old = customer.emit(**SHAPES)
    customer.change(endpoint, version="v2", filter=IN_EUROS)
    new = customer.emit(**SHAPES)
    customer.change(endpoint, filter=[{"path": "total.currency", "value": "USD"}], status="active")
    customer.delivery(new, status="cancelled", cause="unsubscribed")
    customer.delivery(old, status="succeeded")
    assert [shape_in(each.json) for each in hook.requests] == [(None, OLDEST)]


def test_a_raw_body_is_the_text_of_its_shape(customer, sink):
    hooks = [sink.hook(), sink.hook()]
    for hook, version in zip(hooks, (None, "v2"), strict=True):
        customer.endpoint(hook, version=version, body_format="raw")
    customer.emit(content_type="text/csv", data="amount\n4200", versions={"v2": "total\n42.00 €"})
    sent = [hook.wait()[0] for hook in hooks]
    assert [(each.body.decode(), each.headers.get("webhook-version")) for each in sent] == [
        ("amount\n4200", None),
        ("total\n42.00 €", "v2"),
    ]
    assert {each.headers["content-type"] for each in sent} == {"text/csv"}


def test_each_event_of_a_batch_has_its_own_shape(customer, api, sink):
    batch = {"max_events": 3, "max_wait": 3600}
    endpoint = customer.endpoint(hook := sink.hook(), version="v2", batch=batch)
    first = customer.emit(**SHAPES)
    customer.emit(data=OLDEST)
    customer.change(endpoint, version="v10")
    customer.emit(**SHAPES)
    [sent] = hook.wait()
    assert list(map(shape_in, sent.json["data"])) == [("v2", V2), (None, OLDEST), ("v10", V10)]
    assert ("version" in sent.json, "webhook-version" in sent.headers) == (False, False)
    [attempt] = customer.delivery(first, status="succeeded")["attempts"]
    assert api.request("GET", f"/v1/attempts/{attempt['id']}/body").content == sent.body


@pytest.mark.parametrize("batch", [None, {"max_events": 2, "max_wait": 3600}], ids=["singly", "batched"])
def test_our_own_receiver_takes_them(live, lite, batch):
    server = make_server("127.0.0.1", 0, lite.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        url = f"http://127.0.0.1:{server.port}/webhooks/standard"
        live.endpoint(url, secret=SECRET, version="v2", batch=batch)
        events = [live.emit(**SHAPES), live.emit(data=OLDEST)]
        assert {each["status"] for each in live.settle()} == {"succeeded"}
    finally:
        server.shutdown()
    received = [shape_in(json.loads(lite.inbox.get(each["id"]).body)) for each in events]
    assert received == [("v2", V2), (None, OLDEST)]


def test_a_polling_consumer_gets_its_shape(customer, api):
    endpoint = customer.endpoint(None, kind="poll", version="v2")
    customer.emit(**SHAPES)
    customer.change(endpoint, version=None)
    customer.emit(**SHAPES)
    bodies = [
        Webhook(endpoint["secret"]).verify(each["body"], each["headers"]) for each in poll(api, endpoint)
    ]
    assert list(map(shape_in, bodies)) == [("v2", V2), (None, OLDEST)]


def test_a_recovery_of_unrouted_events_filters_and_sends_the_endpoints_shape(customer, api, sink):
    wanted = customer.emit(**SHAPES)
    customer.emit(data=V2, versions={"v2": OLDEST})
    endpoint = customer.endpoint(hook := sink.hook(), version="v3", filter=IN_EUROS)
    path = f"/v1/endpoints/{endpoint['id']}/recover"
    assert api.post(path, MISSED | {"dry_run": True})["count"] == 1
    api.post(path, MISSED)
    assert (hook.wait()[0].event_id, shape_in(hook.requests[0].json)) == (wanted["id"], ("v2", V2))
    assert [each["version"] for each in customer.settle()] == ["v2"]


def test_svixs_resend_to_another_endpoint_sends_that_ones_shape(customer, api, sink):
    event = customer.emit(**SHAPES)
    endpoint = customer.endpoint(hook := sink.hook(), version="v10")
    api.post(f"/api/v1/app/{customer.id}/msg/{event['id']}/endpoint/{endpoint['id']}/resend")
    assert shape_in(hook.wait()[0].json) == ("v10", V10)


def test_a_test_event_has_the_endpoints_shape_or_the_one_asked_for(customer, api, sink):
    describe(api)
    endpoint = customer.endpoint(hook := sink.hook(), version="v3")
    path, test = f"/v1/endpoints/{endpoint['id']}/test", {"type": "invoice.paid"}
    for number, asked in enumerate([{}, {"version": "v10"}, {"version": None}], 1):
        api.post(path, test | asked)
        hook.wait(number)
    assert [shape_in(each.json) for each in hook.requests] == [("v2", V2), ("v10", V10), (None, OLDEST)]
    assert customer.reread(endpoint)["version"] == "v3"
    assert api.post(path, test | {"data": OLDEST}, expect=422)["code"] == "schema_violation"


def test_a_transformation_and_its_preview_get_the_endpoints_shape(customer, api, sink):
    describe(api)
    endpoint = customer.endpoint(hook := sink.hook(), version="v2", transformation={"code": UNCHANGED})
    customer.emit(**SHAPES)
    wanted = {"code": UNCHANGED, "type": "invoice.paid", "endpoint": endpoint["id"]}
    previewed, sent = json.loads(api.post("/v1/transformations/preview", wanted)["body"]), hook.wait()[0].json
    assert shape_in(previewed) == shape_in(sent) == ("v2", V2)
    assert (previewed["customer"], previewed["environment"]) == (customer.id, api.environment)
