"""The bundled receiver keeps environments apart, by what their envelopes say."""

import threading

import pytest
from werkzeug.serving import make_server

from dispatcher import testing
from dispatcher.receiver import Router, is_stale, verify
from tests.receiver.harness import Harness
from tests.receiver.providers import SECRET
from tests.support.api import Customer


@pytest.fixture
def receiver(database_url, monkeypatch):
    with Harness(database_url, monkeypatch) as made:
        yield made


@pytest.fixture
def url(receiver):
    server = make_server("127.0.0.1", 0, receiver.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/webhooks/standard"
    server.shutdown()


def signed(**options):
    return testing.signed_request(SECRET, **{"type": "invoice.paid", "data": {}, "id": "same", **options})


def post(receiver, request, path="standard", **headers):
    client = receiver.app.test_client()
    return client.post(f"/webhooks/{path}", data=request.body, headers=request.headers | headers).json[
        "status"
    ]


def handled(receiver, read):
    router, seen = Router(), []
    router.on("*")(lambda event, session: seen.append(read(event, session)))
    receiver.drain(router)
    return seen


@pytest.mark.parametrize("batch", [None, {"max_wait": 0}])
def test_a_live_event_is_no_duplicate_of_a_test_event_with_its_id(api, customer, receiver, url, batch):
    twin = Customer(api.new_environment(), customer.id)
    for each, version in ((twin, "v2"), (customer, None)):
        each.endpoint(url, secret=SECRET, batch=batch, version=version)
        each.emit(id=customer.id, data="oldest", versions={"v2": "later"})
        [delivery] = each.settle()
        each.api.post(f"/v1/deliveries/{delivery['id']}/resend")
        each.settle()
    seen = handled(
        receiver, lambda event, _: (event.id, event.environment, event.version, event.payload["data"])
    )
    assert seen == [(customer.id, twin.api.environment, "v2", "later"), (customer.id, None, None, "oldest")]
    assert receiver.metric("duplicate_total") == 2


def test_the_unsigned_header_cannot_make_a_replay_new(receiver):
    for body_format in ("envelope", "raw"):
        request = signed(id=body_format, body_format=body_format)
        assert post(receiver, request) == "accepted"
        assert post(receiver, request, **{"webhook-environment": "test"}) == "duplicate"


def test_a_tenant_keeps_its_name_and_the_inbox_finds_both_events(receiver):
    for name in ("test", "live"):
        assert post(receiver, signed(environment=name), "shared/acme") == "accepted"
    found = [(each.tenant, each.environment) for each in receiver.entries(id="same")]
    assert found == [("acme", None), ("acme", "test")]
    assert handled(receiver, lambda event, _: event.tenant) == ["acme", "acme"]


def test_a_test_event_makes_no_live_event_stale(receiver):
    for number, name in [(9, "test"), (1, "live"), (2, "test")]:
        post(receiver, signed(id=f"n{number}", data=number, environment=name))
    stale = handled(
        receiver, lambda event, session: is_stale(event, session, "invoice", event.payload["data"])
    )
    assert stale == [False, False, True]


def test_verify_reads_the_environment_and_version_of_each_event():
    events = [{"type": "a", "data": 1, "version": "v2"}, {"type": "b", "data": 1}]
    verified = verify(*testing.signed_batch(SECRET, events, environment="test"), SECRET)
    assert [(each.environment, each.version) for each in verified.events] == [("test", "v2"), ("test", None)]


ENVELOPE = {"id": "same", "type": "a", "timestamp": "", "customer": "acme", "data": 1}


@pytest.mark.parametrize(
    "data",
    [{"environment": "production", "version": "1"}, ENVELOPE | {"environment": "a~\0"}, ["environment"]],
)
def test_another_body_names_no_environment(data):
    verified = verify(*signed(data=data, body_format="raw"), SECRET)
    assert (verified.environment, verified.version) == (None, None)
