"""One event type in three shapes. `v10` is the newest, though it sorts before `v2` as text."""

OLDEST = {"amount": 4200, "number": 7, "note": "paid"}
V2 = {"total": {"value": "42.00", "currency": "EUR"}, "number": "7", "note": "paid"}
V10 = {"total": {"value": "42.00", "currency": "EUR"}, "number": "7", "lines": [{"sku": "a"}]}
SHAPES = {"data": OLDEST, "versions": {"v10": V10, "v2": V2}}


def schema(**fields):
    properties = {name: {"type": each} if isinstance(each, str) else each for name, each in fields.items()}
    return {"type": "object", "required": list(fields), "properties": properties}


_TOTAL = schema(value="string", currency="string")
_LINES = {"type": "array", "items": schema(sku="string")}
ENTRY = {
    "description": "An invoice was paid.",
    "schema": schema(amount="integer", number="integer", note="string"),
    "example": OLDEST,
    "versions": {
        "v10": {"schema": schema(total=_TOTAL, number="string", lines=_LINES), "example": V10},
        "v2": {"schema": schema(total=_TOTAL, number="string", note="string"), "example": V2},
    },
}


def describe(api, name="invoice.paid", expect=None, **fields):
    return api.call("PUT", f"/v1/event-types/{name}", ENTRY | fields, expect=expect)


def shape_in(body):
    return body.get("version"), body["data"]
