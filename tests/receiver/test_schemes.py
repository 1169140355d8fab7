"""What is particular to each provider."""

import base64
import json
import time
from urllib.parse import urlencode

import pytest
from shopify_app import ShopifyApp
from standardwebhooks import Webhook, WebhookAsymmetric

from dispatcher.common.errors import Misconfigured
from dispatcher.contract import signing
from dispatcher.receiver import Rejected, verify
from tests.receiver import providers
from tests.receiver.providers import BODY, FORM, OTHER_SECRET, SECRET


def refusal(sent, **changes):
    with pytest.raises(Rejected) as caught:
        sent.verify(**changes)
    return caught.value


@pytest.mark.parametrize(
    ("provider", "event_id", "event_type"),
    [
        (providers.standard, "evt_1", "invoice.paid"),
        (providers.asymmetric, "evt_1", "invoice.paid"),
        (providers.svix, "evt_1", "invoice.paid"),
        (providers.stripe, "evt_1", "invoice.paid"),
        (providers.github, "guid-1", "issues.opened"),
        (providers.shopify, "hook-1", "orders/create"),
        (providers.slack, "Ev1", "app_mention"),
    ],
)
def test_the_providers_id_and_type_are_found(provider, event_id, event_type):
    verified = provider().verify()
    assert (verified.id, verified.type, verified.handshake) == (event_id, event_type, None)


@pytest.mark.parametrize("kind", ["v1", "v2a"])
def test_the_senders_own_signatures_verify_through_a_rotation(kind):
    old, new = signing.new_secret(kind), signing.new_secret(kind)
    headers = signing.signed_headers([new, old], "evt_1", int(time.time()), BODY, "ep_1")
    for secret in (old, new):
        key = secret if kind == "v1" else f"ep_1:{signing.verification_key(secret)}"
        assert verify(BODY, headers | {"webhook-attempt-id": "att_1"}, key).delivery_id == "att_1"


def test_v2a_is_bound_to_its_endpoint():
    sent = providers.asymmetric()
    rejected = refusal(sent, secret=sent.secret.replace("ep_1:", "ep_2:"))
    assert rejected.code == "wrong_signature"
    assert "<endpoint id>" in rejected.hint


def test_a_public_key_is_never_used_as_a_shared_secret():
    key = providers.asymmetric().secret
    forged = providers.standard(secret=key.replace("ep_1:whpk_", "whsec_"))
    assert refusal(forged, secret=key).code == "wrong_signature"


@pytest.mark.parametrize("prefix", ["svix", "webhook"])
def test_clerk_takes_either_header_name_and_short_keys(prefix):
    secret = "whsec_" + base64.b64encode(b"eighteen bytes key").decode()
    assert providers.standard(secret=secret, prefix=prefix).verify(scheme="clerk").id == "evt_1"


@pytest.mark.parametrize("noise", ["v1,", "v1,!!!", "v9,abc", "junk", "v1,a,b", "v2a,AAAA", "é", ",,"])
@pytest.mark.parametrize("provider", [providers.standard, providers.asymmetric])
def test_a_malformed_entry_does_not_spoil_a_valid_one(provider, noise):
    sent = provider()
    valid = sent.headers["webhook-signature"]
    for header in (f"{noise} {valid}", f"{valid}  {noise}"):
        assert sent.with_headers({"webhook-signature": header}).verify().id == "evt_1"


@pytest.mark.parametrize("body", [b"", b"\xff\xfe\x00", b"[1]", b'{"type": 7}', b"[" * 100_000])
def test_a_standard_body_need_not_be_a_json_object(body):
    assert providers.standard(body).verify().type == "unknown"


def test_a_huge_integer_does_not_hide_the_type():
    body = b'{"type": "big", "data": ' + b"9" * 5000 + b"}"
    assert providers.standard(body).verify().type == "big"


def test_an_id_in_utf8_verifies_as_a_server_presents_it():
    sent = providers.standard(event_id="évt")
    assert sent.with_headers({"webhook-id": "évt".encode().decode("latin-1")}).verify().id == "évt"


def test_the_standard_challenge_is_answered_as_the_reference_library_expects():
    for sent in (providers.standard(), providers.asymmetric()):
        reply = sent.with_headers({"webhook-challenge": "c2FtcGxl"}).verify().handshake
        endpoint_id, _, key = sent.secret.rpartition(":")
        reference = WebhookAsymmetric(endpoint_id, [key]) if endpoint_id else Webhook(key)
        assert reply.headers["webhook-challenge-response"] == reference.endpoint_verification_response(
            "c2FtcGxl"
        )


def test_verify_never_passes_an_unsigned_challenge():
    sent = providers.standard().with_headers({"webhook-challenge": "c2FtcGxl", "webhook-signature": None})
    assert refusal(sent).code == "missing_signature"


def test_stripe_takes_any_v1_and_ignores_other_items():
    sent = providers.stripe()
    moment, valid = sent.headers["Stripe-Signature"].split(",")
    assert sent.with_headers({"Stripe-Signature": f"{moment},v0=1,junk,v1=zz,{valid}"}).verify().id == "evt_1"
    downgraded = sent.with_headers({"Stripe-Signature": f"{moment},{valid.replace('v1', 'v0')}"})
    assert refusal(downgraded).code == "malformed_signature"


@pytest.mark.parametrize(
    "sent",
    [
        lambda: providers.stripe(b'{"type": "invoice.paid"}'),
        lambda: providers.stripe(b'{"id": ["evt_1"]}'),
        lambda: providers.stripe(b"not json"),
        lambda: providers.slack(b'{"type": "event_callback"}'),
        lambda: providers.slack(b'{"type": "url_verification"}'),
        lambda: providers.slack(b"[]"),
        lambda: providers.github().with_headers({"X-GitHub-Delivery": None}),
        lambda: providers.shopify().with_headers({"X-Shopify-Webhook-Id": None}),
    ],
)
def test_a_signed_request_without_its_id_is_a_400(sent):
    rejected = refusal(sent())
    assert (rejected.status, rejected.code) == (400, "invalid_event")


def test_ids_that_cannot_be_stored_stay_distinct():
    awkward = ["a\x00", "a\\x00", "\ud800", "x" * 300 + "1", "x" * 300 + "2"]
    stored = [providers.stripe(json.dumps({"id": each}).encode()).verify().id for each in awkward]
    assert len(set(stored)) == len(awkward)
    assert all(each.isprintable() and len(each) <= 255 for each in stored)


def test_github_agrees_with_a_signature_made_by_octokit():
    signature = "sha256=156f9c82e7e2b5fe726f392e1b1d5db6ab2a6b0dbc26e6b1813891a56ca1df81"
    sent = providers.github('{"zen": "Grüße"}'.encode(), "a receiver's secret", name="ping")
    assert sent.with_headers({"X-Hub-Signature-256": signature}).verify().type == "ping"


def test_github_can_send_its_payload_in_a_form():
    body = urlencode({"payload": '{"action": "closed"}'}).encode()
    verified = providers.github(body).with_headers(FORM).verify()
    assert (verified.type, verified.payload) == ("issues.closed", {"action": "closed"})


@pytest.mark.parametrize("prefix", ["X-Shopify", "Shopify"])
@pytest.mark.parametrize("body", [BODY, b"<order/>"])
def test_shopify_agrees_with_its_sdk(prefix, body):
    def sdk_accepts(sent):
        request = {"method": "POST", "headers": sent.headers, "url": sent.url, "body": sent.body.decode()}
        return ShopifyApp("client", SECRET).verify_webhook_req(request).ok

    good, forged = providers.shopify(body, prefix=prefix), providers.shopify(body, OTHER_SECRET, prefix)
    assert sdk_accepts(good)
    assert good.verify().type == "orders/create"
    assert not sdk_accepts(forged)
    assert refusal(forged, secret=SECRET).status == 401


def test_slack_commands_and_interactions_get_ids_from_their_content():
    def verified(**fields):
        return providers.slack(urlencode(fields).encode()).with_headers(FORM).verify()

    first, second = verified(command="/ship", trigger_id="1"), verified(command="/ship", trigger_id="2")
    assert first.type == "slash_command"
    assert first.id == verified(command="/ship", trigger_id="1").id != second.id
    assert verified(payload='{"type": "block_actions"}').type == "block_actions"


def test_twilio_tells_callbacks_of_one_message_apart_whatever_the_order_of_fields():
    sent = providers.twilio({"MessageSid": "SM1", "MessageStatus": "sent"}).verify()
    reordered = providers.twilio({"MessageStatus": "sent", "MessageSid": "SM1"}).verify()
    delivered = providers.twilio({"MessageSid": "SM1", "MessageStatus": "delivered"}).verify()
    assert sent.id == reordered.id != delivered.id
    assert (sent.type, delivered.type) == ("message.sent", "message.delivered")


@pytest.mark.parametrize(
    ("signed", "seen"),
    [
        ("https://a.test:443/t?x=%7E", "https://a.test/t?x=%7E"),
        ("https://a.test/t", "https://a.test:8443/t"),
        ("http://[::1]:81/t", "http://[::1]:81/t"),
    ],
)
@pytest.mark.parametrize("algorithm", [None, "HMAC_SHA256"])
def test_twilio_signs_the_url_with_or_without_its_port(signed, seen, algorithm):
    sent = providers.twilio(url=signed, algorithm=algorithm)
    assert sent.verify(url=seen).type == "message.sent"
    assert "DISPATCHER_PUBLIC_URL" in refusal(sent, url=seen.replace("/t", "/u")).hint


def test_a_twilio_signature_of_the_url_alone_covers_no_body():
    signature = providers.RequestValidator(SECRET).compute_signature(providers.Sent.url, {})
    sent = providers.twilio_json().with_headers({"X-Twilio-Signature": signature})
    assert refusal(sent, url=providers.Sent.url).code == "wrong_signature"


def test_twilio_needs_the_url():
    with pytest.raises(Misconfigured, match="url: is required"):
        providers.twilio().verify(url="")
