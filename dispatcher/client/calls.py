"""One method for each route, named as its OpenAPI operation is."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

import msgspec
from msgspec import UNSET, UnsetType

from dispatcher import views
from dispatcher.client import fields, values
from dispatcher.client.connection import Connection
from dispatcher.client.fields import CustomerId
from dispatcher.common.errors import Invalid, Problem, Throttled, Unavailable

T = TypeVar("T")

_PAGE_SIZE = 250
# Under the 30 seconds after which many proxies give up.
_LONG_POLL_SECONDS = 25


class Client:
    """`url` and `key` default to DISPATCHER_URL and DISPATCHER_CLIENT_KEY. Threads may share a client.

    `timeout` is in seconds, for each try. Calls that are safe to repeat get `retries` more tries.
    `environment` is where its calls act. It defaults to the key's own, and to `live` for a key for all.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 30,
        retries: int = 4,
        environment: str | None = None,
    ) -> None:
        self._api = Connection(url, key, timeout, retries, environment)

    def in_environment(self, name: str) -> Self:
        """A client with the same key and connections, whose calls act there."""
        other = copy(self)
        other._api = self._api.in_environment(name)
        return other

    def emit(self, **event: Unpack[fields.NewEvent]) -> views.Event:
        """Returns once the event is committed. Without an `id` or a key, it gets a key for the retries."""
        return self._api.call("POST", "/v1/events", views.Event, _keyed(event), has_key=True)

    def emit_batch(self, events: Iterable[fields.NewEvent]) -> list[views.Event]:
        """Up to 500 events, all or nothing."""
        encoded = []
        for index, event in enumerate(events):
            try:
                encoded.append(msgspec.Raw(values.encode(_keyed(event))))
            except Problem as problem:
                raise problem.within(f"events[{index}]") from None
        batch = {"events": encoded}
        accepted = self._api.call("POST", "/v1/events/batch", views.AcceptedBatch, batch, has_key=True)
        if len(accepted.data) != len(encoded):  # Many other APIs respond with `{"data": []}`.
            raise Problem(
                "The answer does not list the events that were sent. Check DISPATCHER_URL.",
                code="unexpected_answer",
            )
        return accepted.data

    def list_events(self, **query: Unpack[fields.EventQuery]) -> Iterator[views.Event]:
        return self._list("/v1/events", views.Event, query)

    def get_event(self, event_id: str) -> views.EventDetail:
        return self._api.call("GET", _path("events", event_id), views.EventDetail)

    def erase_event_data(self, event_id: str) -> None:
        self._api.call("DELETE", _path("events", event_id, "data"))

    def create_endpoint(
        self, *, idempotency_key: str | None = None, **endpoint: Unpack[fields.NewEndpoint]
    ) -> views.CreatedEndpoint:
        key = str(idempotency_key or _new_key()).strip()
        if not key.isprintable():
            raise Invalid("must not hold a control character.", field="idempotency_key")
        headers = {"Idempotency-Key": key.encode()}
        return self._api.call(
            "POST", "/v1/endpoints", views.CreatedEndpoint, endpoint, headers=headers, has_key=True
        )

    def list_endpoints(self, **query: Unpack[fields.EndpointQuery]) -> Iterator[views.Endpoint]:
        return self._list("/v1/endpoints", views.Endpoint, query)

    def get_endpoint(self, endpoint_id: str) -> views.Endpoint:
        return self._api.call("GET", _path("endpoints", endpoint_id), views.Endpoint)

    def update_endpoint(self, endpoint_id: str, **change: Unpack[fields.EndpointChange]) -> views.Endpoint:
        """What is not named stays as it is; `None` clears a setting."""
        return self._api.call("PATCH", _path("endpoints", endpoint_id), views.Endpoint, change)

    def delete_endpoint(self, endpoint_id: str) -> None:
        self._api.call("DELETE", _path("endpoints", endpoint_id))

    def get_endpoint_secret(self, endpoint_id: str) -> views.EndpointSecret:
        return self._api.call("GET", _path("endpoints", endpoint_id, "secret"), views.EndpointSecret)

    def rotate_endpoint_secret(
        self, endpoint_id: str, **rotation: Unpack[fields.Rotation]
    ) -> views.EndpointSecret:
        path = _path("endpoints", endpoint_id, "rotate-secret")
        return self._api.call("POST", path, views.EndpointSecret, rotation)

    def expire_endpoint_secrets(self, endpoint_id: str) -> views.Endpoint:
        return self._api.call("POST", _path("endpoints", endpoint_id, "expire-secrets"), views.Endpoint)

    def test_endpoint(self, endpoint_id: str, **event: Unpack[fields.TestEvent]) -> views.Event:
        return self._api.call("POST", _path("endpoints", endpoint_id, "test"), views.Event, event)

    def poll(self, endpoint_id: str, **wanted: Unpack[fields.Poll]) -> list[views.Message]:
        path = _path("endpoints", endpoint_id, "poll")
        return self._api.call("POST", path, views.Messages, wanted, held_for=wanted.get("wait", 0)).data

    def acknowledge(self, endpoint_id: str, receipts: Iterable[str]) -> None:
        body = {"receipts": [receipts] if isinstance(receipts, str) else list(receipts)}
        self._api.call("POST", _path("endpoints", endpoint_id, "acknowledge"), body=body, has_key=True)

    def create_poll_token(self, endpoint_id: str) -> views.PollToken:
        return self._api.call("POST", _path("endpoints", endpoint_id, "poll-token"), views.PollToken)

    def messages(self, endpoint_id: str, *, limit: int = 50, lease: float = 60) -> Iterator[views.Message]:
        """Polls for ever, through outages. A message is acknowledged once the loop asks for the next one."""
        wanted = 1
        while True:
            try:
                found = self.poll(endpoint_id, limit=wanted, lease=lease, wait=_LONG_POLL_SECONDS)
            except (Unavailable, Throttled):
                time.sleep(1)
                continue
            started = time.monotonic()
            yield from _acknowledging(found, lease, partial(self.acknowledge, endpoint_id))
            if found:  # As many as half a lease has room for, since each one fetched is an attempt.
                fitting = len(found) * lease / 2 / max(time.monotonic() - started, 1e-6)
                wanted = max(1, min(limit, 4 * wanted, int(fitting)))

    def preview_transformation(self, **preview: Unpack[fields.Preview]) -> views.Previewed:
        return self._api.call("POST", "/v1/transformations/preview", views.Previewed, preview)

    def get_endpoint_stats(self, endpoint_id: str, **query: Unpack[fields.StatsQuery]) -> views.EndpointStats:
        return self._api.call(
            "GET", _path("endpoints", endpoint_id, "stats"), views.EndpointStats, query=query
        )

    def recover_endpoint(self, endpoint_id: str, **recovery: Unpack[fields.NewRecovery]) -> views.Recovery:
        return self._api.call("POST", _path("endpoints", endpoint_id, "recover"), views.Recovery, recovery)

    def list_recoveries(self, **query: Unpack[fields.LogQuery]) -> Iterator[views.Recovery]:
        return self._list("/v1/recoveries", views.Recovery, query)

    def get_recovery(self, recovery_id: str) -> views.Recovery:
        return self._api.call("GET", _path("recoveries", recovery_id), views.Recovery)

    def list_deliveries(self, **query: Unpack[fields.DeliveryQuery]) -> Iterator[views.Delivery]:
        return self._list("/v1/deliveries", views.Delivery, query)

    def get_delivery(self, delivery_id: str) -> views.DeliveryDetail:
        return self._api.call("GET", _path("deliveries", delivery_id), views.DeliveryDetail)

    def resend_delivery(self, delivery_id: str, **condition: Unpack[fields.Resend]) -> views.Delivery:
        return self._api.call("POST", _path("deliveries", delivery_id, "resend"), views.Delivery, condition)

    def dismiss_delivery(self, delivery_id: str) -> views.Delivery:
        return self._api.call("POST", _path("deliveries", delivery_id, "dismiss"), views.Delivery)

    def get_attempt_body(self, attempt_id: str) -> bytes:
        return self._api.call("GET", _path("attempts", attempt_id, "body"), bytes)

    def cancel_delivery(self, delivery_id: str) -> views.Delivery:
        return self._api.call("POST", _path("deliveries", delivery_id, "cancel"), views.Delivery)

    def list_customers(self) -> Iterator[views.Customer]:
        return self._list("/v1/customers", views.Customer, {})

    def get_customer(self, customer: CustomerId) -> views.Customer:
        return self._api.call("GET", _path("customers", customer), views.Customer)

    def put_customer(
        self,
        customer: CustomerId,
        *,
        name: str | UnsetType | None = UNSET,
        **change: Unpack[fields.CustomerChange],
    ) -> views.Customer:
        named = {} if name is UNSET else {"name": name}
        return self._api.call("PUT", _path("customers", customer), views.Customer, {**named, **change})

    def put_alert_emails(self, customer: CustomerId, *, alert_emails: Sequence[str]) -> views.Customer:
        path = _path("customers", customer, "alert-emails")
        return self._api.call("PUT", path, views.Customer, {"alert_emails": alert_emails})

    def delete_customer(self, customer: CustomerId) -> None:
        self._api.call("DELETE", _path("customers", customer))

    def create_portal_link(
        self, customer: CustomerId, **link: Unpack[fields.NewPortalLink]
    ) -> views.PortalLink:
        return self._api.call("POST", _path("customers", customer, "portal-links"), views.PortalLink, link)

    def delete_portal_links(self, customer: CustomerId) -> None:
        self._api.call("DELETE", _path("customers", customer, "portal-links"))

    def list_event_types(self) -> Iterator[views.EventType]:
        return self._list("/v1/event-types", views.EventType, {})

    def get_event_type(self, name: str) -> views.EventType:
        return self._api.call("GET", _path("event-types", name), views.EventType)

    def put_event_type(self, name: str, **entry: Unpack[fields.EventTypeChange]) -> views.EventType:
        return self._api.call("PUT", _path("event-types", name), views.EventType, entry)

    def delete_event_type(self, name: str) -> None:
        self._api.call("DELETE", _path("event-types", name))

    def export_event_types(self) -> dict[str, Any]:
        """The types that every customer is offered, as an OpenAPI document of `webhooks`."""
        return self._api.call("GET", "/v1/catalog/openapi.json", dict)

    def list_usage(self, **query: Unpack[fields.UsageQuery]) -> Iterator[views.Usage]:
        """Oldest first, from `since` up to but not including `until`. Days are in UTC."""
        return self._list("/v1/usage", views.Usage, _with_joined_groups(query), page_size=None)

    def export_usage(self, **query: Unpack[fields.UsageQuery]) -> bytes:
        """The same rows as a CSV file."""
        return self._api.call("GET", "/v1/usage.csv", bytes, query=_query(_with_joined_groups(query)))

    def list_environments(self) -> Iterator[views.Environment]:
        return iter(self._api.call("GET", "/v1/environments", views.Page[views.Environment]).data)

    def get_environment(self, name: str) -> views.Environment:
        return self._api.call("GET", _path("environments", name), views.Environment)

    def put_environment(self, name: str, **settings: Unpack[fields.EnvironmentChange]) -> views.Environment:
        return self._api.call("PUT", _path("environments", name), views.Environment, settings)

    def delete_environment(self, name: str) -> None:
        self._api.call("DELETE", _path("environments", name))

    def create_key(self, **key: Unpack[fields.NewKey]) -> views.CreatedKey:
        """Give a `scope`, or a `customer`, which implies the scope of that name."""
        return self._api.call("POST", "/v1/keys", views.CreatedKey, key)

    def list_keys(self) -> Iterator[views.ApiKey]:
        return self._list("/v1/keys", views.ApiKey, {})

    def revoke_key(self, key_id: str) -> None:
        self._api.call("DELETE", _path("keys", key_id))

    def list_audit_log(self, **query: Unpack[fields.AuditQuery]) -> Iterator[views.AuditEntry]:
        return self._list("/v1/audit-log", views.AuditEntry, query)

    def list_cleanups(self) -> Iterator[views.Cleanup]:
        return iter(self._api.call("GET", "/v1/cleanups", views.Cleanups).data)

    def close(self) -> None:
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _list(
        self, path: str, item: type[T], filters: Mapping[str, Any], page_size: int | None = _PAGE_SIZE
    ) -> Iterator[T]:
        query = {**_query(filters), "limit": page_size}
        while True:
            page = self._api.call("GET", path, views.Page[item], query=query)  # type: ignore[valid-type]
            yield from page.data
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor


def _query(filters: Mapping[str, Any]) -> dict[str, Any]:
    if filters.get("customer", ...) is None:
        # Dropping the filter, as for any other None, would list every customer's things.
        raise Invalid("is None. Name a customer, or leave the argument out.", field="customer")
    return msgspec.json.decode(values.encode(filters), type=dict[str, Any])


def _with_joined_groups(query: fields.UsageQuery) -> fields.UsageQuery:
    groups = query.get("group_by") or ""
    return {**query, "group_by": groups if isinstance(groups, str) else ",".join(groups)}


def _acknowledging(
    found: list[views.Message], lease: float, acknowledge: Callable[[list[str]], None]
) -> Iterator[views.Message]:
    """Quick work shares an acknowledgement. What is left when the lease ends may be another consumer's."""
    done: list[str] = []
    fetched_at = sent_at = time.monotonic()

    def flush() -> None:
        with suppress(Unavailable, Throttled):  # They will come again, as after a crash.
            if done:
                acknowledge(done)
                done.clear()

    try:
        for message in found:
            yield message
            done.append(message.receipt)
            if time.monotonic() - fetched_at > lease:
                return
            if time.monotonic() - sent_at > min(1, lease / 10):
                flush()
                sent_at = time.monotonic()
    finally:
        flush()


def _keyed(event: fields.NewEvent) -> fields.NewEvent:
    has_key = event.get("id") is not None or event.get("idempotency_key") is not None
    return event if has_key else {**event, "idempotency_key": _new_key()}


def _new_key() -> str:
    return f"client-{uuid.uuid4().hex}"


def _path(collection: str, name: CustomerId, *rest: str) -> str:
    """`name` stays one step of the path, so that it can never lead to another route."""
    text = str(name)
    if name is None or text in ("", ".", "..") or ("/" in text and collection != "event-types"):
        raise Invalid(f"{text[:128]!r} cannot be the id of one of the {collection}.")
    return "/".join(["/v1", collection, quote(text, safe=""), *rest])
