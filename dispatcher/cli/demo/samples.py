"""The demo's customers, endpoints, event types and events."""

import random
from typing import Any

import msgspec

from dispatcher.contract.inputs import NewEvent

FEATURED = "acme"
CUSTOMERS = {
    FEATURED: "Acme Outdoor",
    "birch": "Birch & Co",
    "corvid": "Corvid Labs",
    "dune": "Dune Coffee",
    "elm": "Elm Insurance",
    "fjord": "Fjord Bank",
    "gala": "Gala Events",
}
OAUTH2_CLIENT = ("webhooks", "sample-client-secret")
TYPES = {
    "order.created": "A customer placed an order.",
    "order.shipped": "An order left the warehouse.",
    "order.refunded": "An order was refunded, in whole or in part.",
    "invoice.paid": "An invoice was paid in full.",
    "invoice.overdue": "An invoice passed its due date.",
}
TEST_MODE = "test"
# This type has a later shape, in which the total and its currency are one object.
VERSIONED_TYPE, LATER_VERSION = "order.created", "v2"
_TOTAL = {"type": "integer", "description": "In cents."}
_CURRENCY = {"type": "string", "description": "An ISO 4217 code."}
_UNCHANGED = {"order": {"type": "string"}, "lines": {"type": "array"}}
SCHEMA = {"type": "object", "properties": {**_UNCHANGED, "total": _TOTAL, "currency": _CURRENCY}}
_AMOUNT = {"type": "object", "properties": {"value": _TOTAL, "currency": _CURRENCY}}
LATER_SCHEMA = {"type": "object", "properties": {**_UNCHANGED, "amount": _AMOUNT}}
# Customer, path on the sample server, and settings. Dune Coffee has none, which has a verdict of its own.
ENDPOINTS: list[tuple[str, str, dict[str, Any]]] = [
    (FEATURED, "/warehouse", {"description": "Warehouse. Sometimes overloaded.", "event_types": ["order.*"]}),
    (
        FEATURED,
        "/billing/v1",
        {
            "description": "Accounting. Broken: change v1 to v2 in its URL, then recover.",
            "event_types": ["invoice.*"],
        },
    ),
    ("birch", "/erp", {"description": "ERP, at one request every 5 seconds.", "rate_limit": 0.2}),
    ("birch", "/old-shop", {"description": "The old shop, which is gone.", "event_types": ["order.created"]}),
    (
        "corvid",
        "/crm",
        {"description": "CRM. Down for maintenance.", "event_types": ["order.refunded", "invoice.*"]},
    ),
    (
        "corvid",
        "/alerts",
        {"description": "Large orders only.", "filter": [{"path": "total", "op": "gte", "value": 20000}]},
    ),
]
_ITEMS = {"Trail tent": 18900, "Camp stove": 6400, "Wool socks": 1800, "Head torch": 3500}
EXAMPLE = {
    "order": "ORD-1000",
    "total": 12800,
    "currency": "EUR",
    "lines": [{"item": "Camp stove", "quantity": 2, "price": 6400}],
}


def data(order: int) -> dict[str, Any]:
    item, quantity = random.choice(list(_ITEMS)), random.randint(1, 3)
    lines = [{"item": item, "quantity": quantity, "price": _ITEMS[item]}]
    return {"order": f"ORD-{order}", "total": _ITEMS[item] * quantity, "currency": "EUR", "lines": lines}


def later_shape(oldest: dict[str, Any]) -> dict[str, Any]:
    later = dict(oldest)
    later["amount"] = {"value": later.pop("total"), "currency": later.pop("currency")}
    return later


def raw(document: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(document))


def event(order: int, customer: str | None = None, event_type: str | None = None) -> NewEvent:
    event_type = event_type or random.choices(list(TYPES), [8, 6, 1, 3, 1])[0]
    oldest = {**data(order), "sample": True}
    return NewEvent(
        customer=customer or random.choices(list(CUSTOMERS), [6, 2, 3, 1, 1, 1, 1])[0],
        type=event_type,
        data=raw(oldest),
        versions={LATER_VERSION: raw(later_shape(oldest))} if event_type == VERSIONED_TYPE else None,
        references=[f"ORD-{order}"],
    )
