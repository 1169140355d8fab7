"""The receiving route: check, verify, store once, and only then acknowledge."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import flask
import msgspec
import tenacity
from opentelemetry.trace import SpanKind
from sqlalchemy import select
from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from dispatcher.common import clock, ids, retries, tracing
from dispatcher.common.errors import Misconfigured, Overloaded, TooSlow, Unavailable
from dispatcher.common.logs import error_fields, log
from dispatcher.contract.text import storable
from dispatcher.db import failures
from dispatcher.db.database import Database
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.statements import upsert
from dispatcher.receiver import verification
from dispatcher.receiver.inbox import ID_PREFIX
from dispatcher.receiver.messages import JSON, Rejected, Reply, Request, media_type
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.rejections import RejectionLog
from dispatcher.receiver.schemes.base import ANY_TYPE, Limits, derived_id
from dispatcher.receiver.settings import InboxSettings
from dispatcher.receiver.sources import Source
from dispatcher.receiver.tables import events, stored_tenant
from dispatcher.receiver.verification import Verified

_TENANT = re.compile(r"[A-Za-z0-9_.:@|-]{1,128}")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# Long enough for the requests that are already here to share the commit, for the benchmark row `receiver`.
_GATHER_SECONDS = 0.001
_BYTES_A_ROW = 65536
_MAX_KEPT_HEADER = 1024
# A handler can hold SQLite's one write lock for this long, by default.
_retry_while_locked = retries.retry(
    retry=tenacity.retry_if_exception(
        lambda error: failures.code_of(error.__cause__).startswith("SQLITE_BUSY")
    ),
    stop=tenacity.stop_after_delay(InboxSettings.handler_timeout),
    reraise=True,
)

Row = dict[str, Any]


@dataclass
class Receipt:
    """What became of one request, or of one event in it. All of it is safe to log."""

    correlation_id: str
    source: str = ""
    tenant: str | None = None
    environment: str | None = None
    outcome: str = "rejected"
    signature: str = "unchecked"
    secret_index: int | None = None
    batch_id: str | None = None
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
        metrics: ReceiverMetrics,
        public_url: str | None,
        watcher: Watcher | None = None,
    ) -> None:
        self._sources = sources
        self._database = database
        self._metrics = metrics
        self._public_url = public_url
        self._watcher = watcher
        self._rejections = RejectionLog(database)
        self._store: GroupCommit[list[Row], set[str]] = GroupCommit(
            self._insert_new,
            limit=64,
            weigh=lambda rows: len(rows) + sum(len(row["body"]) for row in rows) // _BYTES_A_ROW,
            gather=lambda: time.sleep(_GATHER_SECONDS),
        )

    def blueprint(self) -> flask.Blueprint:
        blueprint = flask.Blueprint("webhooks", __name__, url_prefix="/webhooks")
        # Every method, so that a wrong one is counted and explained like any other rejection.
        for rule in ("/<name>", "/<name>/<tenant>"):
            blueprint.add_url_rule(rule, "receive", self._view, methods=_METHODS, strict_slashes=False)
        return blueprint

    def _view(self, name: str, tenant: str | None = None) -> flask.Response:
        started = time.perf_counter()
        request = Request(b"", flask.request.headers)
        receipt = Receipt(tracing.correlation_id(flask.request.headers.get("X-Request-Id", "")))
        stored: list[tuple[Receipt, bytes]] = []
        with tracing.span("receive webhook", SpanKind.SERVER, request.header("traceparent")) as span:
            try:
                reply, stored = self._receive(request, self._source(name, tenant, receipt), receipt)
            except Exception as error:
                reply = self._reject(_as_rejection(error, receipt), request, receipt)
            span.set_attributes({f"webhook.{key}": value for key, value in _log_fields(receipt).items()})
        self._count_request(receipt)
        seconds = time.perf_counter() - started
        for each, body in stored or [(receipt, b"")]:
            self._report(each, body, reply.status, seconds)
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

    def _receive(
        self, request: Request, source: Source, receipt: Receipt
    ) -> tuple[Reply, list[tuple[Receipt, bytes]]]:
        """The reply, and a receipt and the body for each event that is now stored."""
        scheme, limits = source.scheme, source.limits(request)
        _check_method_and_type(request, limits)
        request.body = _read_body(limits.max_bytes)
        request.url = self._url(request)
        secrets = _look_up(source, receipt)
        reply = scheme.probe(request)
        if not reply and secrets and not scheme.handshake_is_signed:
            reply = scheme.handshake(request, secrets[0])
        if reply:
            receipt.outcome = "handshake"
            return reply, []

        receipt.signature = "invalid"
        plain, receipt.secret_index = verification.authenticate(
            scheme, request, secrets, source.tolerance, limits.max_bytes
        )
        receipt.signature = "valid"
        event = verification.read(scheme, plain, secrets, receipt.secret_index)
        if event.handshake:
            receipt.outcome = "handshake"
            return event.handshake, []

        receipt.event_id, receipt.type, receipt.delivery_id = event.id, event.type, event.delivery_id
        headers = _kept_headers(scheme.content(plain), source)
        rows = [_row(receipt, each, headers) for each in event.events]
        new_ids = self._store_once(rows, source)
        receipt.outcome = "enqueued" if new_ids else "duplicate"
        stored = []
        for row, member in zip(rows, event.events, strict=True):
            # Each event of a batch has a receipt of its own.
            each = receipt if event.events[0] is event else replace(receipt, batch_id=event.id)
            each.event_id, each.type, each.environment = row["event_id"], row["type"], member.environment
            each.inbox_id = row["id"] if row["id"] in new_ids else None
            each.outcome = "enqueued" if each.inbox_id else "duplicate"
            stored.append((each, row["body"]))
        body = b'{"status":"accepted"}' if new_ids else b'{"status":"duplicate"}'
        return scheme.acknowledgement or Reply(200, body, {"content-type": JSON}), stored

    def _store_once(self, rows: list[Row], source: Source) -> set[str]:
        """The inbox ids of those that are new. The rows of a batch share one commit."""
        # A provider that does not retry may hang up meanwhile, but its event is not lost.
        store = self._store if source.scheme.retries else _retry_while_locked(self._store)
        new_ids, first = store(rows), rows[0]
        if not new_ids and source.scheme.shares_ids and self._is_stored_with_another_body(first):
            first["event_id"] = f"{first['event_id'][:180]}+{derived_id(first['body'])}"
            return store([first])
        return new_ids

    def _reject(self, rejection: Rejected, request: Request, receipt: Receipt) -> Reply:
        receipt.reason, receipt.detail = rejection.code, f"{rejection.detail} {rejection.hint}".strip()
        status, headers = rejection.status, {"content-type": "application/problem+json"}
        if status < 500:
            self._rejections.record(receipt.source, rejection.code, receipt.detail)
        if status == 405:
            headers["allow"] = ", ".join(self._sources[receipt.source].limits(request).methods)
        elif status == 503:
            headers["retry-after"] = "5"
        problem = {"title": HTTP_STATUS_CODES[status], "status": status, "code": rejection.code}
        return Reply(status, msgspec.json.encode({**problem, "detail": rejection.detail}), headers)

    def _is_stored_with_another_body(self, row: Row) -> bool:
        same_id = (events.c[name] == row[name] for name in ("event_id", "source", "tenant"))
        with self._database.read() as connection:
            return connection.scalar(select(events.c.body).where(*same_id)) not in (None, row["body"])

    def _url(self, request: Request) -> str:
        """With the query exactly as sent, which Flask's own `url` does not keep."""
        http = flask.request
        origin = self._public_url or f"{http.scheme}://{request.header('host')}{quote(http.root_path)}"
        query = http.query_string.decode(errors="replace")
        return origin + quote(http.path, safe="/:@") + (f"?{query}" if query else "")

    def _insert_new(self, requests: list[list[Row]]) -> list[set[str]]:
        ordered = [row for rows in requests for row in rows]
        # In the unique key's order, so that two processes with the same duplicates cannot deadlock.
        ordered.sort(key=lambda row: (row["event_id"], row["source"], row["tenant"]))
        with self._database.write() as connection:
            statement = upsert(connection, events).values(status="pending", attempts=0, crashes=0)
            unless_duplicate = statement.on_conflict_do_nothing().returning(events.c.id)
            inserted = set(connection.scalars(unless_duplicate, ordered))
        return [inserted.intersection(row["id"] for row in rows) for rows in requests]

    def _count_request(self, receipt: Receipt) -> None:
        self._metrics.count("received", receipt.source)
        if receipt.signature == "valid":
            self._metrics.count("verified", receipt.source)
        if receipt.reason:
            self._metrics.count("rejected", receipt.source, reason=receipt.reason)

    def _report(self, receipt: Receipt, body: bytes, status: int, seconds: float) -> None:
        if receipt.type and not receipt.reason:
            self._metrics.count(receipt.outcome, receipt.source)
            self._metrics.observe("acknowledge_seconds", seconds, receipt.source, receipt.type)
        write = log.warning if receipt.reason else log.info
        write("webhook_received", status_code=status, **_log_fields(receipt))
        if self._watcher:
            self._watcher(receipt, body)


def _log_fields(receipt: Receipt) -> dict[str, Any]:
    return {key: value for key, value in vars(receipt).items() if value is not None}


def _check_method_and_type(request: Request, limits: Limits) -> None:
    if flask.request.method not in limits.methods:
        raise Rejected("method_not_allowed", f"Webhooks must be sent with {' or '.join(limits.methods)}.")
    given, types = media_type(request.headers), limits.content_types
    is_json = given.endswith("+json") and JSON in types
    # A handshake may have no body, and so no type.
    is_empty = not flask.request.content_length and "transfer-encoding" not in request.headers
    if not (given in types or ANY_TYPE in types or is_json or is_empty):
        detail = f"The content type must be {' or '.join(types)}."
        raise Rejected("unsupported_content_type", detail, f"It was {storable(given, 100) or 'missing'}.")


def _read_body(limit: int) -> bytes:
    declared = flask.request.content_length or 0
    # One byte more shows that a chunked body goes on; Werkzeug would only cut it short.
    flask.request.max_content_length = limit + 1
    try:
        if declared > limit or len(body := flask.request.get_data()) > limit:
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
        log.error(
            "webhook_secret_lookup_failed", correlation_id=receipt.correlation_id, **error_fields(error)
        )
        raise Unavailable("The lookup of secrets failed.") from None


def _kept_headers(request: Request, source: Source) -> dict[str, str]:
    names = ("content-type", "content-encoding", *source.scheme.kept_headers)
    return {
        name: storable(request.headers[name], _MAX_KEPT_HEADER) for name in names if name in request.headers
    }


def _row(receipt: Receipt, event: Verified, headers: dict[str, str]) -> Row:
    return {
        "id": ids.new(ID_PREFIX),
        "source": receipt.source,
        # Not from the header `webhook-environment`. It is not signed, so a replay could pass for a new event.
        "tenant": stored_tenant(receipt.tenant, event.environment),
        "event_id": event.id,
        "delivery_id": event.delivery_id,
        "type": event.type,
        "correlation_id": receipt.correlation_id,
        "traceparent": tracing.traceparent(),
        "next_attempt_at": clock.now(),
        "headers": headers,
        "body": event.body,
    }


def _as_rejection(error: Exception, receipt: Receipt) -> Rejected:
    if isinstance(error, Rejected):
        return error
    if isinstance(error, Unavailable | Misconfigured):
        return Rejected("unavailable", "The event was not stored. Send it again shortly.", str(error))
    # Not left to Flask, whose log would quote the error's message and so perhaps the payload.
    log.error("webhook_route_failed", correlation_id=receipt.correlation_id, **error_fields(error))
    return Rejected("internal_error", "The receiver failed. Send the event again.")
