"""The receiving route: check, verify, store once, and only then acknowledge."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import flask
import msgspec
from opentelemetry.trace import SpanKind
from sqlalchemy import select
from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from dispatcher.base import clock, ids, tracing
from dispatcher.base.errors import Misconfigured, Overloaded, TooSlow, Unavailable
from dispatcher.base.logs import fault, log
from dispatcher.contract.text import storable
from dispatcher.receiver import verification
from dispatcher.receiver.inbox import ID_PREFIX
from dispatcher.receiver.messages import JSON, Rejected, Reply, Request, media_type
from dispatcher.receiver.metrics import Metrics
from dispatcher.receiver.refusals import Refusals
from dispatcher.receiver.schemes.base import derived_id
from dispatcher.receiver.sources import Source
from dispatcher.receiver.tables import events
from dispatcher.store.batcher import Batcher
from dispatcher.store.database import Database
from dispatcher.store.statements import upsert

_TENANT = re.compile(r"[A-Za-z0-9_.:@|-]{1,128}")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# Long enough for the requests that are already here to share the commit.
_GATHER_SECONDS = 0.001
_BYTES_A_ROW = 65536
_MAX_KEPT_HEADER = 1024


@dataclass
class Receipt:
    """What became of one request. All of it is safe to log."""

    correlation_id: str
    source: str = ""
    tenant: str | None = None
    outcome: str = "rejected"
    signature: str = "unchecked"
    secret_index: int | None = None
    event_id: str | None = None
    delivery_id: str | None = None
    type: str | None = None
    inbox_id: str | None = None
    reason: str | None = None
    detail: str | None = None


Watcher = Callable[[Receipt, bytes], None]


class Route:
    def __init__(
        self,
        sources: Mapping[str, Source],
        database: Database,
        metrics: Metrics,
        public_url: str | None,
        watcher: Watcher | None = None,
    ) -> None:
        self._sources = sources
        self._database = database
        self._metrics = metrics
        self._public_url = public_url
        self._watcher = watcher
        self._refusals = Refusals(database)
        self._store: Batcher[dict[str, Any], bool] = Batcher(
            self._insert_new,
            limit=64,
            weigh=lambda row: 1 + len(row["body"]) // _BYTES_A_ROW,
            gather=lambda: time.sleep(_GATHER_SECONDS),
        )

    def blueprint(self) -> flask.Blueprint:
        blueprint = flask.Blueprint("webhooks", __name__, url_prefix="/webhooks")
        # Every method, so that a wrong one is counted and explained like any other refusal.
        for rule in ("/<name>", "/<name>/<tenant>"):
            blueprint.add_url_rule(rule, "receive", self._view, methods=_METHODS, strict_slashes=False)
        return blueprint

    def _view(self, name: str, tenant: str | None = None) -> flask.Response:
        started = time.perf_counter()
        http: flask.Request = flask.request._get_current_object()  # type: ignore[attr-defined]
        request = Request(b"", http.headers)
        receipt = Receipt(tracing.correlation_id(http.headers))
        with tracing.span("receive webhook", SpanKind.SERVER, request.header("traceparent")) as span:
            try:
                reply = self._receive(http, request, self._source(name, tenant, receipt), receipt)
            except Exception as error:
                reply = self._refuse(_as_rejection(error, receipt), receipt)
            facts = {key: value for key, value in vars(receipt).items() if value is not None}
            if span.is_recording():
                span.set_attributes({f"webhook.{key}": value for key, value in facts.items()})
        self._count(receipt, time.perf_counter() - started)
        (log.warning if receipt.reason else log.info)("webhook_received", status_code=reply.status, **facts)
        if self._watcher:
            self._watcher(receipt, request.body)
        headers = {"x-request-id": receipt.correlation_id, "x-content-type-options": "nosniff"}
        return flask.Response(reply.body, reply.status, {**headers, **reply.headers}, mimetype=None)

    def _source(self, name: str, tenant: str | None, receipt: Receipt) -> Source:
        source = self._sources.get(name)
        if source is None:
            hint = f"It asked for {storable(name, 64)!r}; the sources are {', '.join(self._sources)}."
            raise Rejected("unknown_source", "No source receives at this URL.", hint)
        receipt.source = name
        if not (_TENANT.fullmatch(tenant or "") if source.has_tenants else tenant is None):
            hint = f"The path must end in /{name}{'/<tenant>' if source.has_tenants else ''}."
            raise Rejected("unknown_source", "No source receives at this URL.", hint)
        receipt.tenant = tenant
        return source

    def _receive(self, http: flask.Request, request: Request, source: Source, receipt: Receipt) -> Reply:
        scheme = source.scheme
        _check_method_and_type(http, request, source)
        request.body = _read_body(http, source.max_bytes)
        request.url = self._url(http, request)
        secrets = _look_up(source, receipt)
        answer = scheme.probe(request)
        if not answer and secrets and not scheme.handshake_is_signed:
            answer = scheme.handshake(request, secrets[0])
        if answer:
            receipt.outcome = "handshake"
            return answer

        receipt.signature = "invalid"
        plain, receipt.secret_index = verification.authenticate(
            scheme, request, secrets, source.tolerance, source.max_bytes
        )
        receipt.signature = "valid"
        event = verification.read(scheme, plain, secrets, receipt.secret_index)
        if event.handshake:
            receipt.outcome = "handshake"
            return event.handshake

        receipt.event_id, receipt.type, receipt.delivery_id = event.id, event.type, event.delivery_id
        row = _row(receipt, scheme.content(plain), source)
        request.body = row["body"]  # For the watcher.
        is_new = self._store(row)
        if not is_new and scheme.shares_ids and self._is_stored_with_another_body(row):
            row["event_id"] = receipt.event_id = f"{event.id[:180]}+{derived_id(row['body'])}"
            is_new = self._store(row)
        receipt.outcome, receipt.inbox_id = ("enqueued", row["id"]) if is_new else ("duplicate", None)
        body = b'{"status":"accepted"}' if is_new else b'{"status":"duplicate"}'
        return scheme.acknowledgement or Reply(200, body, {"content-type": JSON})

    def _refuse(self, rejection: Rejected, receipt: Receipt) -> Reply:
        receipt.reason, receipt.detail = rejection.code, f"{rejection.detail} {rejection.hint}".strip()
        status, headers = rejection.status, {"content-type": "application/problem+json"}
        if status < 500:
            self._refusals.note(receipt.source, rejection.code, storable(receipt.detail, _MAX_KEPT_HEADER))
        if status == 405:
            headers["allow"] = ", ".join(self._sources[receipt.source].scheme.methods)
        elif status == 503:
            headers["retry-after"] = "5"
        problem = {"title": HTTP_STATUS_CODES[status], "status": status, "code": rejection.code}
        return Reply(status, msgspec.json.encode({**problem, "detail": rejection.detail}), headers)

    def _is_stored_with_another_body(self, row: dict[str, Any]) -> bool:
        same_id = (events.c[name] == row[name] for name in ("event_id", "source", "tenant"))
        with self._database.read() as connection:
            return connection.scalar(select(events.c.body).where(*same_id)) not in (None, row["body"])

    def _url(self, http: flask.Request, request: Request) -> str:
        """With the query exactly as sent, which Flask's own `url` does not keep."""
        origin = self._public_url or f"{http.scheme}://{request.header('host')}{quote(http.root_path)}"
        query = http.query_string.decode(errors="replace")
        return origin + quote(http.path, safe="/:@") + (f"?{query}" if query else "")

    def _insert_new(self, rows: list[dict[str, Any]]) -> list[bool]:
        # In the unique key's order, so that two processes with the same duplicates cannot deadlock.
        ordered = sorted(rows, key=lambda row: (row["event_id"], row["source"], row["tenant"]))
        with self._database.write() as connection:
            statement = upsert(connection, events).on_conflict_do_nothing().returning(events.c.id)
            inserted = set(connection.scalars(statement, ordered))
        return [row["id"] in inserted for row in rows]

    def _count(self, receipt: Receipt, seconds: float) -> None:
        self._metrics.count("received", receipt.source)
        if receipt.signature == "valid":
            self._metrics.count("verified", receipt.source)
        if receipt.reason:
            self._metrics.count("rejected", receipt.source, reason=receipt.reason)
        elif receipt.type:
            self._metrics.count(receipt.outcome, receipt.source)
            self._metrics.observe("acknowledge_seconds", seconds, receipt.source, receipt.type)


def _check_method_and_type(http: flask.Request, request: Request, source: Source) -> None:
    if http.method not in source.scheme.methods:
        raise Rejected(
            "method_not_allowed", f"Webhooks must be sent with {' or '.join(source.scheme.methods)}."
        )
    given = media_type(request.headers)
    is_json = given.endswith("+json") and JSON in source.content_types
    # A handshake may have no body, and so no type.
    is_empty = not http.content_length and "transfer-encoding" not in request.headers
    if not (given in source.content_types or is_json or is_empty):
        detail = f"The content type must be {' or '.join(source.content_types)}."
        raise Rejected("unsupported_content_type", detail, f"It was {storable(given, 100) or 'missing'}.")


def _read_body(http: flask.Request, limit: int) -> bytes:
    declared = http.content_length or 0
    # One byte more shows that a chunked body goes on; Werkzeug would only cut it short.
    http.max_content_length = limit + 1
    try:
        if declared > limit or len(body := http.get_data()) > limit:
            raise RequestEntityTooLarge
        if len(body) < declared:
            raise ClientDisconnected
    except RequestEntityTooLarge:
        raise Rejected("too_large", f"The body is over this source's limit of {limit} bytes.") from None
    except ClientDisconnected:
        hint = "The sender hung up, or the app read the body first: exempt this blueprint from CSRF checks."
        raise Rejected("incomplete_body", "The body ended early.", hint) from None
    except (Overloaded, TooSlow) as problem:
        raise Rejected(problem.code, problem.detail) from None
    except Exception as error:  # Each server has errors of its own for a body that it cannot decode.
        hint = f"The server raised {type(error).__name__}."
        raise Rejected("incomplete_body", "The body's chunks are malformed.", hint) from None
    return body


def _look_up(source: Source, receipt: Receipt) -> list[str]:
    """The app's lookup failing is our outage, so the sender is told to try again."""
    try:
        return source.secrets_for(receipt.tenant or "")
    except Misconfigured:
        raise
    except Exception as error:
        log.error("webhook_secret_lookup_failed", correlation_id=receipt.correlation_id, **fault(error))
        raise Unavailable("The lookup of secrets failed.") from None


def _row(receipt: Receipt, request: Request, source: Source) -> dict[str, Any]:
    kept = (
        name
        for name in ("content-type", "content-encoding", *source.scheme.kept_headers)
        if name in request.headers
    )
    return {
        "id": ids.new(ID_PREFIX),
        "source": source.name,
        "tenant": receipt.tenant or "",
        "event_id": receipt.event_id,
        "delivery_id": receipt.delivery_id,
        "type": receipt.type,
        "correlation_id": receipt.correlation_id,
        "traceparent": tracing.traceparent(),
        "status": "pending",
        "attempts": 0,
        "crashes": 0,
        "next_attempt_at": clock.now(),
        "headers": {name: storable(request.headers[name], _MAX_KEPT_HEADER) for name in kept},
        "body": request.body,
    }


def _as_rejection(error: Exception, receipt: Receipt) -> Rejected:
    if isinstance(error, Rejected):
        return error
    if isinstance(error, Unavailable | Misconfigured):
        return Rejected("unavailable", "The event was not stored. Send it again shortly.", str(error))
    # Not left to Flask, whose log would quote the error's message and so perhaps the payload.
    log.error("webhook_route_failed", correlation_id=receipt.correlation_id, **fault(error))
    return Rejected("internal_error", "The receiver failed. Send the event again.")
