"""What providers send besides the usual request."""

import base64
import gzip
import json
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twilio.request_validator import RequestValidator

from dispatcher.receiver import Rejected, Router, Source
from tests.receiver import providers
from tests.receiver.providers import BODY, FORM, SECRET, Sent


def handled(harness):
    router, seen = Router(), []
    router.on("*")(lambda event, _session: seen.append(event))
    harness.drain(router)
    return seen


def test_two_github_apps_share_a_delivery_id_and_a_repeat_is_still_one(harness):
    first, second = (providers.github(json.dumps({"installation": n}).encode()) for n in (1, 2))
    statuses = [harness.post(each).json["status"] for each in (first, second, second, first)]
    assert statuses == ["accepted", "accepted", "duplicate", "duplicate"]
    one, two = handled(harness)
    assert (one.id, two.delivery_id, two.payload) == ("guid-1", "guid-1", {"installation": 2})
    assert two.id != one.id


@pytest.mark.parametrize("signed", [BODY, gzip.compress(BODY, mtime=0)], ids=["before", "after"])
def test_a_gzipped_body_is_read_whichever_form_was_signed(lite, signed):
    sent = replace(providers.shopify(signed), body=gzip.compress(BODY, mtime=0)).with_headers(
        {"Content-Encoding": "gzip"}
    )
    assert sent.verify().payload == json.loads(BODY)
    assert lite.post(sent).status_code == 200
    [event] = handled(lite)
    assert (event.body, event.payload, "content-encoding" in event.headers) == (BODY, json.loads(BODY), False)


def test_a_gzipped_body_keeps_to_the_limit_and_must_be_whole_and_signed(lite):
    for status, sent in [
        (413, providers.shopify(gzip.compress(b" " * (11 << 20)))),
        (400, providers.shopify(gzip.compress(BODY)[:-9])),
        (401, replace(providers.shopify(), body=gzip.compress(b"{}"))),
    ]:
        assert lite.post(sent.with_headers({"Content-Encoding": "gzip"})).status_code == status
    assert lite.entries() == []


def test_slacks_certificate_check_needs_no_signature_and_stores_nothing(lite):
    for path, body, status in [
        ("slack", "ssl_check=1&token=x", 200),
        ("slack", "command=/a", 401),
        ("github", "ssl_check=1", 401),
    ]:
        assert lite.client.post(f"/webhooks/{path}", data=body, headers=FORM).status_code == status
    assert lite.entries() == []


def test_twilio_may_call_with_get_and_a_conference_callback_has_a_type(lite):
    fields = {"ConferenceSid": "CF1", "StatusCallbackEvent": "participant-join", "FriendlyName": "é +1"}
    url = f"{Sent.url}?{urlencode(fields)}"
    signed = {"X-Twilio-Signature": RequestValidator(SECRET).compute_signature(url, {})}
    assert [lite.client.get(each, headers=signed).status_code for each in (url, url, url + "2")] == [
        200,
        200,
        401,
    ]
    lite.post(providers.twilio(fields))
    assert [(each.type, each.payload) for each in handled(lite)] == [("participant-join", fields)] * 2
    assert lite.client.put(url).headers["allow"] == "POST, GET"
    assert lite.client.get("/webhooks/github").status_code == 405


def test_svixs_ed25519_signature_is_verified_with_the_public_key_alone(lite):
    key, sent = Ed25519PrivateKey.generate(), providers.svix()
    public = "whpk_" + base64.b64encode(key.public_key().public_bytes_raw()).decode()
    signature = key.sign(f"evt_1.{sent.headers['svix-timestamp']}.".encode() + BODY)
    sent = sent.with_headers({"svix-signature": f"v1a,{base64.b64encode(signature).decode()}"})
    lite.rebuild(Source("svix", "svix", public))
    assert [lite.post(each).status_code for each in (sent, replace(sent, body=BODY + b" "))] == [200, 401]
    # Everyone knows a public key, so it must never work as a shared secret.
    with pytest.raises(Rejected):
        providers.svix(secret=public.replace("whpk_", "whsec_")).verify(secret=public)
