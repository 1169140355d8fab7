"""Which version an endpoint starts with, and what the API and the client accept."""

import pytest

from dispatcher.client import Client, Invalid
from tests.support.api import Customer
from tests.svix.live_account import LiveAccount
from tests.versions.invoices import ENTRY, OLDEST, SHAPES, V2, V10, describe, shape_in


def test_a_new_endpoint_takes_its_customers_version_or_else_the_newest_published(customer, api, sink):
    hook = sink.hook()

    def starts_with(**fields):
        return customer.endpoint(hook, **fields)["version"]

    def starts_through_svix():
        return customer.reread(api.post(f"/api/v1/app/{customer.id}/endpoint", {"url": hook.url}))["version"]

    earlier = customer.endpoint(hook)
    describe(api)
    for number, unpublished in enumerate([{"hidden": True}, {"archived": True}, {"feature_flags": ["beta"]}]):
        describe(api, f"draft.{number}", versions={"v99": {}}, **unpublished)
    assert (starts_with(), starts_through_svix()) == ("v10", "v10")
    assert api.call("PUT", f"/v1/customers/{customer.id}", {"version": "v2"})["version"] == "v2"
    assert (starts_with(), starts_through_svix()) == ("v2", "v2")
    assert (starts_with(version=None), starts_with(version="v3")) == (None, "v3")
    assert customer.reread(earlier)["version"] is None
    assert Customer(api, "_system").endpoint(hook)["version"] is None
    assert Customer(api.new_environment()).endpoint(hook)["version"] is None


@pytest.mark.slow
def test_an_endpoint_that_is_imported_from_svix_stays_on_the_oldest_shape(start_stack, sink):
    stack = start_stack(workers=0)
    describe(stack.api)
    with LiveAccount() as account:
        account.endpoint(account.app(uid="acme"), sink.hook().url)
        stack.env["SVIX_AUTH_TOKEN"] = account.token
        stack.cli("import", "svix", "--url", account.url, check=True)
    assert [each["version"] for each in stack.api.every("/v1/endpoints")] == [None]


def test_other_changes_keep_the_version_and_the_audit_log_records_its_own(customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook(), version="v2")
    customer.change(endpoint, description="Billing")
    api.call("PUT", f"/api/v1/app/{customer.id}/endpoint/{endpoint['id']}", {"url": hook.url, "version": 1})
    assert customer.reread(endpoint)["version"] == "v2"
    assert customer.change(endpoint, version=None)["version"] is None
    entry = api.get("/v1/audit-log", target=endpoint["id"])["data"][0]
    assert (entry["before"], entry["after"]) == ({"version": "v2"}, {"version": None})


def test_endpoints_are_listed_by_version(customer, api, sink):
    old, second, tenth = (customer.endpoint(sink.hook(), version=each)["id"] for each in (None, "v2", "v10"))
    for query, wanted in [
        ({"version": "v2"}, [second]),
        ({"has_version": "false"}, [old]),
        ({"has_version": "true"}, [tenth, second]),
    ]:
        for scope in ({}, {"customer": customer.id}):
            assert [each["id"] for each in api.every("/v1/endpoints", **query, **scope)] == wanted


@pytest.mark.parametrize("key", ["id", "idempotency_key"])
def test_a_repeat_must_have_the_same_shapes(customer, api, sink, key):
    customer.endpoint(sink.hook(), version="v2")
    once = {key: "once", "data": OLDEST}
    first = customer.emit(**once | SHAPES)
    assert customer.emit(**once, versions={"v2": dict(reversed(V2.items())), "v10": V10})["id"] == first["id"]
    for versions, field in [
        (None, "versions"),
        ({"v2": V2}, "versions"),
        ({"v2": V2, "v10": V2}, "versions.v10"),
    ]:
        refused = api.post("/v1/events", customer.event(**once, versions=versions), expect=409)
        assert (refused["code"], f"`{field}` differs" in refused["detail"]) == ("idempotency_conflict", True)
    assert len(customer.settle()) == 1


def test_each_shape_must_fit_its_own_schema(customer, api):
    describe(api)
    customer.emit(**SHAPES)
    customer.emit(data=OLDEST, versions={"v3": "undescribed"})
    wrong = customer.event(data=OLDEST, versions={"v2": V2 | {"number": 7}})
    refused = api.post("/v1/events", wrong, expect=422)
    assert (refused["code"], refused["field"]) == ("schema_violation", "versions.v2.number")
    refused = api.post("/v1/events/batch", {"events": [customer.event(**SHAPES), wrong]}, expect=422)
    assert refused["field"] == "events[1].versions.v2.number"
    describe(api, enforced=False)
    api.post("/v1/events", wrong)


@pytest.mark.slow
def test_strict_mode_refuses_a_version_that_the_catalog_lacks(start_stack):
    stack = start_stack(workers=0, DISPATCHER_STRICT_EVENT_TYPES="true")
    customer = stack.customer()
    describe(stack.api)
    customer.emit(**SHAPES)
    refused = stack.api.post("/v1/events", customer.event(data=OLDEST, versions={"V2": V2}), expect=422)
    assert (refused["code"], refused["field"]) == ("unknown_version", "versions.V2")


def nested(depth):
    return [nested(depth - 1)] if depth else []


def test_bad_events_are_refused_with_the_field_and_the_remedy(customer, api):
    customer.emit(versions={f"{n}".ljust(32, "x"): n for n in range(10)})
    for fields, field, said in [
        ({"versions": {f"v{n}": n for n in range(11)}}, "versions", "at most 10"),
        *(
            ({"versions": {label: 1}}, "versions", "1 to 32 characters")
            for label in ("v 2", "v2\n", "", "v" * 33)
        ),
        ({"versions": ["v2"]}, "versions", "must be an object"),
        ({"version": "v2"}, "version", "Did you mean `versions`?"),
        ({"versions": {"v2": nested(100)}}, "versions.v2", "Flatten it"),
        ({"data": "a", "content_type": "text/csv", "versions": {"v2": {}}}, "versions.v2", "a string"),
    ]:
        refused = api.post("/v1/events", customer.event(**fields), expect=422)
        assert (refused["field"], said in refused["detail"]) == (field, True), refused
    large = customer.event(data="x" * 600_000, versions={"v2": "x" * 600_000})
    api.post("/v1/events", large, expect=413)
    assert (
        "together with `versions`" in api.post("/v1/events/batch", {"events": [large]}, expect=413)["detail"]
    )


def test_bad_entries_and_labels_are_refused_with_the_field_and_the_remedy(customer, api, sink):
    for versions, field, said in [
        (
            {"v2": ENTRY["versions"]["v2"] | {"example": V2 | {"number": 7}}},
            "versions.v2.example.number",
            "schema",
        ),
        ({"v2": {"schema": {"type": "text"}}}, "versions.v2.schema.type", "not valid JSON Schema"),
        ({"v2": {"exampel": 1}}, "versions.exampel", "Did you mean `example`?"),
        ({"v2": 1}, "versions", "an object"),
        ({f"v{n}": {} for n in range(11)}, "versions", "at most 10"),
    ]:
        refused = describe(api, expect=422, versions=versions)
        assert (refused["field"], said in refused["detail"]) == (field, True), refused
    path = f"/v1/endpoints/{customer.endpoint(sink.hook())['id']}"
    for method, place in [("PATCH", path), ("POST", f"{path}/test"), ("PUT", f"/v1/customers/{customer.id}")]:
        for label, said in [("v 2", "1 to 32 characters"), ("", "1 to 32 characters"), (2, "must be text")]:
            refused = api.call(method, place, {"version": label}, expect=422)
            assert (refused["field"], said in refused["detail"]) == ("version", True), refused


def test_the_python_client(customer, api, sink):
    hook = sink.hook()
    with Client(api.url, api.key, environment=api.environment) as client:
        client.put_event_type("invoice.paid", **ENTRY)
        versions = client.get_event_type("invoice.paid").versions
        assert [(label, each.example) for label, each in versions.items()] == [("v2", V2), ("v10", V10)]
        assert client.put_customer(customer.id, version="v2").version == "v2"
        endpoint = client.create_endpoint(customer=customer.id, url=hook.url)
        old = client.create_endpoint(customer=customer.id, url=sink.hook().url, version=None)
        assert [each.id for each in client.list_endpoints(version="v2")] == [endpoint.id]
        assert [each.id for each in client.list_endpoints(has_version=False)] == [old.id]
        event = client.emit(customer=customer.id, type="invoice.paid", **SHAPES)
        assert client.get_event(event.id).versions == SHAPES["versions"]
        assert [each.version for each in client.list_deliveries(endpoint=endpoint.id)] == ["v2"]
        hook.wait()
        client.test_endpoint(endpoint.id, type="invoice.paid", version=None)
        assert [shape_in(each.json) for each in hook.wait(2)] == [("v2", V2), (None, OLDEST)]
        assert client.update_endpoint(endpoint.id, version=None).version is None
        with pytest.raises(Invalid, match=r"^versions\.v2"):
            client.emit(customer=customer.id, type="invoice.paid", data=OLDEST, versions={"v2": OLDEST})
