"""Requests as each provider sends them, signed by its own SDK where that can sign."""

import base64
import hashlib
import hmac
import json
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import urlencode

import stripe as stripe_sdk
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook, WebhookAsymmetricSigner
from twilio.request_validator import RequestValidator

from dispatcher.receiver import verify

SECRET = "whsec_" + base64.b64encode(b"the first secret, 32 bytes long.").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"another secret, of 32 bytes too.").decode()
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
BODY = '{"id": "evt_1", "type": "invoice.paid", "data": {"note": "café", "total": 1.10}}'.encode()


@dataclass(frozen=True)
class Sent:
    scheme: str
    body: bytes
    headers: dict
    signature_header: str
    secret: str = SECRET
    url: str = field(default="http://localhost/webhooks/twilio")

    def verify(self, **changes):
        sent = replace(self, **changes)
        return verify(sent.body, sent.headers, sent.secret, scheme=sent.scheme, url=sent.url)

    def with_headers(self, changes):
        """None removes a header."""
        merged = {**self.headers, **changes}
        return replace(self, headers={name: value for name, value in merged.items() if value is not None})


def event_body(event_type="invoice.paid", **data):
    return json.dumps({"type": event_type, "data": data}).encode()


def standard(body=BODY, event_id="evt_1", secret=SECRET, age=0, prefix="webhook"):
    moment = int(time.time() - age)
    headers = {
        f"{prefix}-id": event_id,
        f"{prefix}-timestamp": str(moment),
        f"{prefix}-signature": Webhook(secret).sign(event_id, datetime.fromtimestamp(moment, UTC), body),
    }
    scheme = "standard" if prefix == "webhook" else "svix"
    return Sent(scheme, body, JSON | headers, f"{prefix}-signature", secret)


def svix(**options):
    return standard(prefix="svix", **options)


def asymmetric(secret=SECRET, age=0):
    signer, sent = WebhookAsymmetricSigner(secret.replace("whsec_", "whsk_")), standard(age=age)
    moment = datetime.fromtimestamp(int(sent.headers["webhook-timestamp"]), UTC)
    signed = sent.with_headers({"webhook-signature": signer.sign("ep_1", "evt_1", moment, BODY)})
    return replace(signed, secret=f"ep_1:{signer.public_key()}")


def stripe(body=BODY, secret=SECRET, age=0):
    header = stripe_sdk.WebhookSignature.generate_signature_header(
        body.decode(), secret, int(time.time() - age)
    )
    return Sent("stripe", body, JSON | {"Stripe-Signature": header}, "Stripe-Signature", secret)


def github(body=b'{"action": "opened", "number": 7}', secret=SECRET, name="issues"):
    headers = {
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
        "X-GitHub-Delivery": "guid-1",
        "X-GitHub-Event": name,
    }
    return Sent("github", body, JSON | headers, "X-Hub-Signature-256", secret)


def shopify(body=BODY, secret=SECRET, prefix="X-Shopify"):
    headers = {
        f"{prefix}-Hmac-Sha256": base64.b64encode(hmac.digest(secret.encode(), body, "sha256")).decode(),
        f"{prefix}-Webhook-Id": "hook-1",
        f"{prefix}-Topic": "orders/create",
        f"{prefix}-Shop-Domain": "acme.myshopify.com",
    }
    return Sent("shopify", body, JSON | headers, f"{prefix}-Hmac-Sha256", secret)


def slack(body=None, secret=SECRET, age=0):
    body = body or b'{"type": "event_callback", "event_id": "Ev1", "event": {"type": "app_mention"}}'
    moment = str(int(time.time() - age))
    headers = {
        "X-Slack-Request-Timestamp": moment,
        "X-Slack-Signature": SignatureVerifier(secret).generate_signature(timestamp=moment, body=body),
    }
    return Sent("slack", body, JSON | headers, "X-Slack-Signature", secret)


def twilio(fields=None, secret=SECRET, url=Sent.url, algorithm=None):
    fields = fields or {"MessageSid": "SM1", "MessageStatus": "sent", "Body": "héllo +1 & more", "Blank": ""}
    headers = {"X-Twilio-Signature": RequestValidator(secret).compute_signature(url, fields, algorithm)}
    if algorithm:
        headers["X-Twilio-Webhooks-Signature-Settings"] = f"key=shared_1,algorithm={algorithm}"
    return Sent("twilio", urlencode(fields).encode(), FORM | headers, "X-Twilio-Signature", secret, url)


def twilio_json(secret=SECRET):
    validator = RequestValidator(secret)
    url = f"{Sent.url}?bodySHA256={validator.compute_hash(BODY.decode())}"
    headers = JSON | {"X-Twilio-Signature": validator.compute_signature(url, {})}
    return Sent("twilio", BODY, headers, "X-Twilio-Signature", secret, url)


TIMED = [standard, asymmetric, svix, stripe, slack]
EVERY = [*TIMED, github, shopify, twilio, twilio_json]
