"""The send path between loading and recording: render → transform → authenticate → sign → send."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from dispatcher.common import clock
from dispatcher.common.errors import Unavailable
from dispatcher.contract import signing, urls
from dispatcher.contract.environments import environment_of, public_id, unless_live
from dispatcher.contract.inputs import MASK
from dispatcher.contract.masking import mask_url, mask_urls_in, redactable_parts
from dispatcher.contract.wire import bare
from dispatcher.db.rows import Loaded
from dispatcher.destinations import kinds, redaction
from dispatcher.destinations.credentials import Credentials
from dispatcher.destinations.http.destination import Http
from dispatcher.destinations.interface import Message
from dispatcher.destinations.kinds import Destinations
from dispatcher.destinations.outcomes import TRANSFORMATION_CANCELLED, TRANSFORMATION_FAILED, Outcome
from dispatcher.destinations.trust import Identity
from dispatcher.engine import batches
from dispatcher.engine.oauth_tokens import OAuthTokens
from dispatcher.engine.services import Services
from dispatcher.transform.transformer import Failed, Webhook

# By default, the third try comes after the wait for a renewal has ended.
_TRIES_WITHOUT_RENEWAL = 2
UNREACHED = "The server that the transformation chose gave no answer."


class Sent(NamedTuple):
    outcome: Outcome
    duration_ms: int = 0


class Sender:
    def __init__(self, services: Services, *, is_dry_run: bool = False) -> None:
        self._is_dry_run = is_dry_run
        self.destinations = Destinations(services.settings)
        http = self.destinations[kinds.DEFAULT]
        assert isinstance(http, Http)
        self._tokens = OAuthTokens(services, http.transport)
        self._transformer = services.transformer

    def send(self, delivery: Loaded, secrets: Credentials, attempt_id: str) -> Sent:
        if secrets.url:
            delivery = replace(delivery, url=secrets.whole_url(delivery.url))
        rendered = render(delivery)
        if not (secrets.transformation and secrets.transformation.enabled):
            return self._sign_and_send(delivery, rendered, secrets, attempt_id)
        if self._transformer.unavailable_reason:
            raise Unavailable(self._transformer.unavailable_reason)
        try:
            webhook, _ = self._transformer.transform(
                delivery.endpoint_id, secrets.transformation.code, delivery.type, rendered
            )
        except Failed as failure:
            detail = mask_urls_in(failure.detail)
            return Sent(Outcome("failed", TRANSFORMATION_FAILED, failure.without_quotes, detail))
        if webhook is None:
            return Sent(
                Outcome("cancelled", TRANSFORMATION_CANCELLED, "The endpoint's transformation cancelled it.")
            )
        webhook, secrets = _redirected(webhook, delivery.url, secrets)
        sent = self._sign_and_send(delivery, webhook, secrets, attempt_id)
        _note_changes(sent.outcome, rendered, webhook)
        return sent

    def _sign_and_send(
        self, delivery: Loaded, webhook: Webhook, secrets: Credentials, attempt_id: str
    ) -> Sent:
        def send(token: str | None) -> Outcome:
            message = sign(delivery, webhook, secrets, attempt_id, token)
            return redact(self.destinations[delivery.kind].send(message), message)

        started = time.monotonic()
        outcome = self._with_token(delivery, secrets, send) if secrets.oauth2 else send(None)
        return Sent(outcome, round((time.monotonic() - started) * 1000))

    def _with_token(
        self, delivery: Loaded, secrets: Credentials, send: Callable[[str | None], Outcome]
    ) -> Outcome:
        """After a 401 or 403, again with the next token, which may be another process's and stale too."""
        assert secrets.oauth2
        identity = Identity.of(delivery.endpoint_id, secrets.tls)
        source = self._tokens.of(delivery.customer_id, secrets.oauth2, identity)
        state = source.dry_run_token() if self._is_dry_run else source.token()
        if state.access_token is None:
            return state.failure()
        if self._is_dry_run:  # Its token is new, so another would fare no better.
            return send(state.access_token)
        for tries_left in (2, 1, 0):
            outcome = send(state.access_token)
            if outcome.is_success and tries_left < 2:  # So the last token was at fault, and not the event.
                source.confirm(state)
            if not (outcome.unauthorized and tries_left):
                break
            rejected, state = state, source.token(state.access_token)
            if state.access_token is None:  # The log must still show the request that was made.
                return dataclasses.replace(
                    state.failure(), sent_headers=outcome.sent_headers, response=outcome.response
                )
            if state.access_token == rejected.access_token:
                # We did not ask for another so soon, so this token may be at fault and not the event.
                if tries_left == 2 and delivery.tries < _TRIES_WITHOUT_RENEWAL:
                    outcome.result = "retry"
                break
        return outcome


def render(delivery: Loaded) -> Webhook:
    if delivery.body_format != "raw":
        return Webhook(delivery.url, batches.envelope_of(delivery))
    headers = {"content-type": delivery.content_type} if delivery.content_type else {}
    return Webhook(delivery.url, bare(delivery.data, delivery.content_type), headers=headers)


def _redirected(webhook: Webhook, own_url: str, secrets: Credentials) -> tuple[Webhook, Credentials]:
    """The endpoint's credentials go to no other origin, but code may put a password of its own in a URL."""
    if webhook.url == own_url:
        return webhook, secrets
    url, userinfo = urls.mask(webhook.url)
    if urls.parse(url).origin != urls.parse(own_url).origin:
        secrets = secrets.for_another_server()
    if userinfo and not userinfo.endswith(MASK):
        secrets = replace(secrets, userinfo=userinfo)
    return webhook._replace(url=url), replace(secrets, url=url)


def _note_changes(outcome: Outcome, rendered: Webhook, sent: Webhook) -> None:
    """Sets apart all that code may have taken from the payload, so that the two are erased together."""
    outcome.method = sent.method
    if sent.body != rendered.body:
        outcome.transformed_body = sent.body
    own = {name.lower() for name, _ in sent.headers.items() - rendered.headers.items()}
    logged = outcome.sent_headers
    outcome.transformed_headers = {name: value for name, value in logged.items() if name in own} or None
    outcome.sent_headers = {name: value for name, value in logged.items() if name not in own}
    if sent.url == rendered.url:
        return
    outcome.transformed_url = mask_url(sent.url)
    if outcome.disables:  # Its own URL may be well.
        outcome.result, outcome.asks_to_disable = "succeeded" if outcome.is_success else "failed", False
    is_elsewhere = urls.parse(sent.url).origin != urls.parse(rendered.url).origin
    if outcome.error and is_elsewhere and not outcome.response.status_code:  # The sentence names the host.
        outcome.error_detail, outcome.error = outcome.error_detail or outcome.error, UNREACHED


def sign(
    delivery: Loaded, webhook: Webhook, secrets: Credentials, attempt_id: str, token: str | None
) -> Message:
    now, event_id = int(time.time()), public_id(delivery.event_id)
    live_secrets = [secrets.secret, *(each.secret for each in secrets.still_retiring())]
    headers = signing.signed_headers(live_secrets, event_id, now, webhook.body, delivery.endpoint_id)
    if delivery.header_prefix == "svix":
        headers |= {name.replace("webhook", "svix"): value for name, value in headers.items()}
    headers["webhook-attempt-id"] = attempt_id
    if delivery.kind in ("http", "poll") and (delivery.body_format == "raw" or secrets.transformation):
        headers["webhook-event-type"] = delivery.type  # The body may not name it.
    if delivery.kind in ("http", "poll") and delivery.version:  # SQS takes only 10 attributes.
        headers["webhook-version"] = delivery.version
    if environment := unless_live(environment_of(delivery.customer_id)):
        headers["webhook-environment"] = environment
    if delivery.test:
        headers["webhook-test"] = "true"
    return Message(
        webhook.url,
        webhook.body,
        headers,
        now,
        secrets,
        delivery.retry_client_errors,
        delivery.endpoint_id,
        delivery.type,
        public_id(delivery.customer_id) if delivery.ordered else event_id,
        f"{delivery.id}-{clock.to_microseconds(delivery.restarted_at or clock.EPOCH)}",
        webhook.method,
        webhook.headers,
        token,
    )


def redact(outcome: Outcome, message: Message) -> Outcome:
    """Before it is stored, since what is masked on reading is only the credentials of that day."""
    private = redaction.of_credentials(message.credentials)
    if message.credentials.url:
        private |= redactable_parts(message.credentials.url)
    if message.token:
        private.add(message.token)
    if hidden := private and redaction.never_stored(private):
        response = outcome.response
        response.body, outcome.error = (
            redaction.masked(response.body, hidden),
            redaction.masked(outcome.error, hidden),
        )
        response.headers = redaction.masked_headers(response.headers, hidden)
        outcome.error_detail = redaction.masked(outcome.error_detail, hidden)
    return outcome
