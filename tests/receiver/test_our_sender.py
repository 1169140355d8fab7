"""What the real dispatcher sends, the receiver takes with its default settings, in every format."""

import json
import threading

import pytest
from werkzeug.serving import make_server

from dispatcher.contract.consuming import MOST_AT_ONCE
from dispatcher.contract.inputs import MAX_EVENT_BYTES
from dispatcher.receiver import Source
from tests.integration import ONE_DATABASE
from tests.receiver import handlers, providers
from tests.receiver.providers import OTHER_SECRET, SECRET
from tests.support.processes import DISPATCHER
from tests.support.stack import ADMIN_KEY
from tests.support.waiting import wait_for

pytestmark = ONE_DATABASE
# Neither a parser nor a writer of JSON would leave this as it is.
AWKWARD = '{ "z": 9007199254740993, "a": 1.10, "note": "払い済み \\u00e9", "e": 1e999 }'.encode()


@pytest.fixture
def url(lite):
    """Of the receiver in a Flask app."""
    server = make_server("127.0.0.1", 0, lambda *request: lite.app(*request), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/webhooks"
    server.shutdown()


def emit_bytes(customer, data):
    body = b'{"customer": "%s", "type": "invoice.paid", "data": %s}' % (customer.id.encode(), data)
    return customer.api.post("/v1/events", data=body)


def outcomes(customer):
    return {(each["status"], each["attempt_count"]) for each in customer.settle()}


def test_each_event_of_a_batch_reaches_its_handler_with_the_bytes_it_has_alone(customer, lite, url, sink):
    alone = sink.hook()
    customer.endpoint(f"{url}/standard", secret=SECRET, batch={"max_events": 3, "max_wait": 3600})
    customer.endpoint(alone)
    emitted = [emit_bytes(customer, AWKWARD)["id"] for _ in range(3)]
    assert outcomes(customer) == {("succeeded", 1)}
    assert [each.event_id for each in reversed(lite.entries())] == emitted
    for request in alone.wait(3):
        assert AWKWARD in request.body
        assert lite.inbox.get(request.event_id).body == request.body
    lite.drain(handlers.router)
    assert lite.effects() == emitted


@pytest.mark.parametrize(("scheme", "prefix"), [("standard", "webhook"), ("svix", "svix")])
@pytest.mark.slow
def test_the_largest_batch_and_the_largest_event_are_taken(api, customer, lite, url, scheme, prefix):
    customer.id = customer.id.ljust(128, "c")
    batch = {"max_events": MOST_AT_ONCE, "max_wait": 3600}
    endpoint = customer.endpoint(f"{url}/{scheme}", secret=SECRET, batch=batch, header_prefix=prefix)
    data = "x" * (MAX_EVENT_BYTES // MOST_AT_ONCE - 2)
    events = [
        customer.event("t" * 128, id=f"{endpoint['id']}-{n}".ljust(64, "i"), data=data)
        for n in range(MOST_AT_ONCE)
    ]
    api.post("/v1/events/batch", {"events": events})
    assert outcomes(customer) == {("succeeded", 1)}
    assert (len(lite.entries()), lite.metric("received_total")) == (MOST_AT_ONCE, 1)

    customer.change(endpoint, batch=None)
    largest = customer.event("t" * 128, data="")
    largest["data"] = "x" * (MAX_EVENT_BYTES - len(json.dumps(largest)))
    stored = api.post("/v1/events", largest)
    assert outcomes(customer) == {("succeeded", 1)}
    assert json.loads(lite.inbox.get(stored["id"]).body)["data"] == largest["data"]


@pytest.mark.slow
def test_an_event_that_comes_again_alone_or_in_smaller_batches_is_handled_once(api, customer, lite, url):
    endpoint = customer.endpoint(f"{url}/standard", secret=SECRET, batch={"max_events": 4, "max_wait": 3600})
    emitted = [each["id"] for each in customer.emit_many(4)]
    first, second, *_ = customer.settle()
    customer.change(endpoint, batch={"max_events": 2, "max_wait": 0}, status="paused")
    api.post(f"/v1/deliveries/{first['id']}/resend")
    emitted.append(customer.emit()["id"])
    customer.change(endpoint, status="active")
    customer.settle()
    customer.change(endpoint, batch=None)
    api.post(f"/v1/deliveries/{second['id']}/resend")
    customer.settle()
    lite.drain(handlers.router)
    assert (lite.effects(), lite.metric("duplicate_total")) == (emitted, 2)


@pytest.mark.parametrize("batch", [None, {"max_wait": 0}])
def test_a_products_own_event_of_the_type_webhook_batch_stays_one_event(customer, lite, url, batch):
    customer.endpoint(f"{url}/standard", secret=SECRET, batch=batch)
    inner = {"id": "inner", "type": "invoice.paid", "timestamp": "", "customer": customer.id, "data": {}}
    own = customer.emit("webhook.batch", data=[inner])
    customer.settle()
    lite.drain(handlers.router)
    assert [(each.event_id, each.type) for each in lite.entries()] == [(own["id"], "webhook.batch")]


def test_a_batch_with_a_legacy_stripe_signature_is_split_too(customer, lite, url):
    legacy = {"style": "stripe", "header": "Stripe-Signature", "secret": SECRET}
    customer.endpoint(f"{url}/stripe", legacy_signature=legacy, batch={"max_events": 2, "max_wait": 3600})
    emitted = [each["id"] for each in customer.emit_many(2)]
    customer.settle()
    lite.drain(handlers.router)
    assert lite.effects() == emitted


def test_a_raw_body_of_any_content_type_is_taken(customer, lite, url):
    customer.endpoint(f"{url}/standard", secret=SECRET, body_format="raw")
    event = customer.emit(data="<paid>€</paid>", content_type="text/xml")
    assert outcomes(customer) == {("succeeded", 1)}
    stored = lite.inbox.get(event["id"])
    assert (stored.body.decode(), stored.headers["content-type"]) == ("<paid>€</paid>", "text/xml")
    lite.drain(handlers.router)
    assert (stored.type, lite.effects()) == ("invoice.paid", [event["id"]])


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_a_transformed_request_is_taken(customer, lite, url, method):
    code = f"""function handler(webhook) {{
      const headers = {{"content-type": "text/plain"}};
      return {{...webhook, method: "{method}", headers, rawPayload: "x".repeat({MAX_EVENT_BYTES})}};
    }}"""
    customer.endpoint(f"{url}/standard", secret=SECRET, transformation={"code": code})
    event = customer.emit()
    assert outcomes(customer) == {("succeeded", 1)}
    stored = lite.inbox.get(event["id"])
    assert (stored.type, stored.body) == ("invoice.paid", b"x" * MAX_EVENT_BYTES)


@pytest.mark.slow
def test_listen_reaches_a_handler_and_prints_no_secret_that_it_was_given(stack, customer, lite, url):
    forward = f"{url}/standard?token=hush".replace("//", "//me:hush@")
    command = [*DISPATCHER, "listen", "--customer", customer.id, "--forward", forward]
    settings = {"DISPATCHER_URL": stack.url, "DISPATCHER_CLIENT_KEY": ADMIN_KEY, "WEBHOOK_SECRET": SECRET}
    listening = stack.spawn(customer.id, command, **settings)
    listening.wait_until(lambda: "Verify them" in listening.output)
    event = emit_bytes(customer, AWKWARD)
    customer.settle()
    assert listening.stop() == 0
    lite.drain(handlers.router)
    assert (lite.effects(), AWKWARD in lite.inbox.get(event["id"]).body) == ([event["id"]], True)
    assert SECRET not in listening.output
    assert "hush" not in listening.output


@pytest.mark.slow
def test_a_forwarding_receiver_passes_on_single_events_and_another_takes_them_all(customer, serve, lite, url):
    lite.rebuild(Source("next", "standard", OTHER_SECRET))
    served = serve(
        *("--source", "git:github", "--forward", f"{url}/next"),
        DISPATCHER_SOURCE_GIT_SECRETS=SECRET,
        DISPATCHER_FORWARD_SECRETS=OTHER_SECRET,
    )
    customer.endpoint(f"{served.url}/webhooks/ours", secret=SECRET, batch={"max_events": 2, "max_wait": 3600})
    customer.emit_many(2)
    customer.settle()
    form = providers.github(b"payload=%22" + b"x" * 2_000_000 + b"%22", name="push")
    assert served.post(form.with_headers(providers.FORM), "git").status_code == 200
    wait_for(lambda: not served.entries(status="pending"))
    assert [each.type for each in lite.entries()] == ["push", "invoice.paid", "invoice.paid"]
    for each in served.entries():
        assert lite.inbox.get(each.inbox_id).body == served.inbox.get(each.inbox_id).body
