import socket
import uuid

import pytest

ORDER = {
    "type": "object",
    "required": ["lines"],
    "properties": {"lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}},
    "$defs": {"line": {"properties": {"price": {"type": "number", "multipleOf": 0.01}}}},
}


@pytest.fixture
def name():
    return f"orders/{uuid.uuid4().hex}.placed"


def put(api, name, expect=200, **entry):
    return api.call("PUT", f"/v1/event-types/{name}", entry, expect)


@pytest.mark.parametrize("shape", ["{}", "/{}", "{}//x/"])
def test_an_entry_is_saved_replaced_and_deleted(api, name, shape):
    name = shape.format(name)
    first = put(api, name, description="An order.", schema=ORDER, example={"lines": []})
    assert (first["name"], first["schema"], first["example"]) == (name, ORDER, {"lines": []})
    assert api.get(f"/v1/event-types/{name}") == first
    assert first in api.every("/v1/event-types", limit=1)

    second = put(api, name, description="Changed.")
    assert (second["schema"], second["example"], second["created_at"]) == (None, None, first["created_at"])

    api.delete(f"/v1/event-types/{name}", expect=204)
    api.get(f"/v1/event-types/{name}", expect=404)
    api.delete(f"/v1/event-types/{name}", expect=404)
    actions = [entry["action"] for entry in api.every("/v1/audit-log", target=name)]
    assert actions == ["event_type.deleted", "event_type.saved", "event_type.saved"]


def test_customers_read_the_catalog_and_only_admins_change_it(stack, api, customer, name):
    entry = put(api, name, description="An order.")
    theirs = stack.api_with("customer", customer.id)
    assert entry in theirs.every("/v1/event-types")
    put(theirs, name, expect=403)
    theirs.delete(f"/v1/event-types/{name}", expect=403)
    stack.api_with("emit").get("/v1/event-types", expect=403)


def test_an_event_that_breaks_the_schema_is_refused_with_the_path(api, customer, name):
    put(api, name, schema=ORDER)
    good = customer.event(name, data={"lines": [{"price": 19.99}]})
    bad = customer.event(name, data={"lines": [{"price": 1}, {"price": "private"}]})

    problem = api.post("/v1/events", bad, expect=422)
    assert (problem["code"], problem["field"]) == ("schema_violation", "data.lines[1].price")
    assert "private" not in problem["detail"]
    problem = api.post("/v1/events/batch", {"events": [good, bad]}, expect=422)
    assert problem["field"] == "events[1].data.lines[1].price"
    assert 'have the field "lines"' in api.post("/v1/events", customer.event(name), expect=422)["detail"]
    assert api.every("/v1/events", customer=customer.id) == []
    api.post("/v1/events", good, expect=202)


def test_a_repeat_returns_the_first_event_after_the_schema_has_changed(api, customer, name):
    first = customer.emit(name, idempotency_key="once")
    put(api, name, schema=ORDER)
    assert api.post("/v1/events", customer.event(name, idempotency_key="once"), expect=200) == first
    api.post("/v1/events", customer.event(name, idempotency_key="twice"), expect=422)


@pytest.mark.parametrize(
    ("entry", "code", "field"),
    [
        ({"schema": {"type": "int"}}, "invalid_schema", "schema.type"),
        ({"schema": {"pattern": "("}}, "invalid_schema", "schema.pattern"),
        ({"schema": {"$ref": "#/$defs/absent"}}, "invalid_schema", "schema"),
        ({"schema": "{}"}, "invalid_schema", "schema"),
        ({"schema": ORDER, "example": {"lines": 1}}, "schema_violation", "example.lines"),
    ],
)
def test_an_invalid_entry_is_refused(api, name, entry, code, field):
    problem = put(api, name, expect=422, **entry)
    assert (problem["code"], problem["field"]) == (code, field)
    api.get(f"/v1/event-types/{name}", expect=404)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_schema_fetches_nothing(api, name, tmp_path, keyword):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for url in (f"http://127.0.0.1:{server.getsockname()[1]}/", (tmp_path / "schema.json").as_uri()):
            assert "Nothing is fetched" in put(api, name, expect=422, schema={keyword: url})["detail"]
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_test_event_carries_the_example_as_it_was_written(api, customer, sink, name):
    api.call("PUT", f"/v1/event-types/{name}", data=b'{"example": {"total": 1.10}}')
    hook = sink.hook()
    api.post(f"/v1/endpoints/{customer.endpoint(hook)['id']}/test", {"type": name})
    assert hook.wait()[0].body.endswith(b'"data":{"total": 1.10}}')
