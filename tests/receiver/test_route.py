import io
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from dispatcher.common.errors import Misconfigured
from dispatcher.receiver import Receiver, Source, metrics
from tests.receiver import handlers, providers
from tests.receiver.providers import BODY, OTHER_SECRET, SECRET


def test_every_providers_event_is_stored_once_byte_for_byte(harness):
    requests = [each() for each in providers.EVERY if each is not providers.asymmetric]
    assert [harness.post(sent).status_code for sent in requests * 2] == [200] * 2 * len(requests)
    stored = [harness.inbox.get(entry.inbox_id) for entry in reversed(harness.entries())]
    assert [(each.source, each.body) for each in stored] == [(sent.scheme, sent.body) for sent in requests]
    assert not any("signature" in name or "hmac" in name for each in stored for name in each.headers)
    assert harness.metric("duplicate_total") == harness.metric("enqueued_total") == len(requests)


def test_a_duplicate_changes_nothing_even_after_processing(harness):
    assert harness.post(providers.standard()).json == {"status": "accepted"}
    harness.drain(handlers.router)
    before = harness.inbox.get("evt_1")
    assert harness.post(providers.standard(b'{"type": "invoice.other"}')).json == {"status": "duplicate"}
    harness.drain(handlers.router)
    assert harness.inbox.get("evt_1") == before
    assert harness.effects() == ["evt_1"]


def test_awkward_text_is_stored(harness):
    body = json.dumps({"id": "a\x00\ud800", "type": "b\x00\udc00\x1b" + "c" * 9000}).encode()
    assert harness.post(providers.stripe(body)).status_code == 200
    assert harness.post(providers.standard(b"\x00\xff")).status_code == 200
    binary, awkward = harness.entries()
    assert awkward.type.startswith(r"b\x00\udc00\x1bccc")
    assert harness.inbox.get(binary.inbox_id).body == b"\x00\xff"


def test_tenants_share_neither_secrets_nor_event_ids(harness):
    acme, globex = providers.standard(), providers.standard(secret=OTHER_SECRET)
    assert harness.post(acme, "shared/globex").status_code == 401
    assert harness.post(acme, "shared/nobody").json == harness.post(acme, "shared/globex").json
    assert harness.post(acme, "shared/acme").json == {"status": "accepted"}
    assert harness.post(globex, "shared/globex").json == {"status": "accepted"}
    assert [entry.tenant for entry in harness.entries(id="evt_1")] == ["globex", "acme"]


def test_batched_requests_each_get_their_own_answer(harness):
    requests = [providers.standard(event_id=f"evt_{number % 20}") for number in range(60)]
    with ThreadPoolExecutor(30) as pool:
        answers = [response.json["status"] for response in pool.map(harness.post, requests)]
    accepted = [
        sent.headers["webhook-id"]
        for sent, answer in zip(requests, answers, strict=True)
        if answer == "accepted"
    ]
    assert sorted(accepted) == sorted(entry.event_id for entry in harness.entries())
    assert len(accepted) == 20


@pytest.mark.parametrize("lookup", [lambda tenant: {}[tenant], lambda tenant: "whsec_!"])
def test_a_broken_lookup_asks_the_sender_to_try_again(lite, lookup):
    lite.rebuild(Source("shared", "standard", lookup))
    response = lite.post(providers.standard(), "shared/acme")
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")


def test_refusals_have_a_status_a_reason_and_a_count_and_store_nothing(lite):
    sent = providers.standard()
    refusals = [
        (lite.client.get("/webhooks/standard"), 405, "method_not_allowed"),
        (lite.post(sent.with_headers({"Content-Type": "text/plain"})), 415, "unsupported_content_type"),
        (lite.post(sent.with_headers({"webhook-id": None})), 401, "missing_signature"),
        (lite.post(providers.standard(secret=OTHER_SECRET)), 401, "wrong_signature"),
        (lite.post(providers.standard(age=400)), 401, "stale_timestamp"),
        (lite.post(providers.stripe(b"{}")), 400, "invalid_event"),
        (lite.post(sent, "nobody"), 404, "unknown_source"),
    ]
    for response, status, reason in refusals:
        assert (response.status_code, response.json["code"]) == (status, reason)
        assert lite.metric("rejected_total", reason=reason) == 1
    assert (lite.metric("received_total"), lite.metric("verified_total")) == (len(refusals), 1)
    assert lite.entries() == []


def test_a_tenant_goes_in_the_path_only_where_there_are_tenants(lite):
    for path in ("shared", "standard/acme", "shared/a%00b"):
        assert lite.post(providers.standard(), path).status_code == 404


def test_spellings_of_the_url_and_content_type_are_accepted(lite):
    for number, given in enumerate(["Application/JSON; charset=UTF-8", "application/cloudevents+json"]):
        sent = providers.standard(event_id=str(number)).with_headers({"Content-Type": given})
        assert lite.post(sent, "standard/").json == {"status": "accepted"}


@pytest.mark.parametrize(("is_chunked", "most_read"), [(False, 0), (True, 101)])
def test_an_oversized_body_is_not_read_past_the_limit(lite, is_chunked, most_read):
    lite.rebuild(Source("standard", "standard", SECRET, max_bytes=100))
    stream, headers = io.BytesIO(b" " * 100_000), providers.standard(b" " * 100).headers
    chunked = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"} if is_chunked else {}
    response = lite.client.post(
        "/webhooks/standard", input_stream=stream, headers=headers, environ_overrides=chunked
    )
    assert (response.status_code, stream.tell()) == (413, most_read)


def test_handshakes_are_answered_and_not_stored(lite):
    challenged = lite.client.post("/webhooks/standard", headers={"webhook-challenge": "c2FtcGxl"})
    assert challenged.status_code == 204
    Webhook(SECRET).verify_endpoint_verification_response(
        "c2FtcGxl", challenged.headers["webhook-challenge-response"]
    )
    body = b'{"type": "url_verification", "challenge": "<b>"}'
    answered = lite.post(providers.slack(body))
    assert (answered.text, answered.mimetype) == ("<b>", "text/plain")
    assert lite.post(providers.slack(body, OTHER_SECRET)).status_code == 401
    assert lite.entries() == []


def test_twilio_and_slack_get_the_replies_they_expect(lite):
    reply = lite.post(providers.twilio())
    assert (reply.text, reply.mimetype) == ("<Response/>", "text/xml")
    assert lite.post(providers.slack()).data == b""


def test_twilio_behind_a_proxy_is_checked_against_the_public_url(lite):
    sent = providers.twilio(url="https://hooks.example/in/webhooks/twilio?to=%7Ea+b")
    assert lite.post(sent).status_code == 401
    lite.rebuild(DISPATCHER_PUBLIC_URL="https://hooks.example/in/")
    assert lite.post(sent).status_code == 200


def test_logs_name_the_event_and_hold_no_secret_signature_or_body(lite, caplog):
    caplog.set_level(logging.INFO, "dispatcher")
    lite.rebuild(Source("standard", "standard", [OTHER_SECRET, SECRET]))
    sent = providers.standard().with_headers({"X-Request-Id": "req-7", "webhook-attempt-id": "att_1"})
    assert lite.post(sent).headers["X-Request-Id"] == "req-7"
    lite.post(sent.with_headers({"webhook-id": "forged"}))
    lite.drain(handlers.router)
    received, rejected, processed = (json.loads(record.message) for record in caplog.records)
    names = {"source": "standard", "event_id": "evt_1", "delivery_id": "att_1", "correlation_id": "req-7"}
    assert (
        received.items() >= (names | {"signature": "valid", "secret_index": 1, "outcome": "enqueued"}).items()
    )
    assert processed.items() >= (names | {"state": "processed", "type": "invoice.paid"}).items()
    assert (rejected["signature"], rejected["reason"]) == ("invalid", "wrong_signature")
    for private in (SECRET[6:], sent.headers["webhook-signature"][3:], json.loads(BODY)["data"]["note"]):
        assert private not in caplog.text


def test_a_scrape_shows_counts_that_another_thread_is_still_saving(harness):
    def send_and_scrape(number):
        harness.send(f"evt_{number}", f"type.{number}")
        return harness.metric("acknowledge_seconds_count", type=f"type.{number}")

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(send_and_scrape, range(40))) == [1] * 40


def test_senders_cannot_grow_the_metrics_without_bound(lite, monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_TYPES", 2)
    for number in range(7):
        lite.send("evt_1", f"type.{number}")
    assert lite.metric("acknowledge_seconds_count", type="type.0") == 1
    assert lite.metric("acknowledge_seconds_count", type="other") == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Source("a/b", "github", "s"), "A source's name"),
        (lambda: Source("a", "paypal", "s"), "not a scheme. Use one of standard"),
        (lambda: Source("a", "github", None), "secrets of a: is empty"),
        (lambda: Source("a", "github", "s", max_bytes=-1), "max_bytes: must be a whole number"),
        (lambda: Receiver([Source("a", "github", "s")] * 2), "Two sources are named"),
    ],
)
def test_a_bad_source_is_refused_when_it_is_made(make, message):
    with pytest.raises(Misconfigured, match=message):
        make()
