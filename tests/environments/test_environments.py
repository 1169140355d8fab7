"""An environment is a whole dispatcher: its keys, ids, envelopes, notices, alerts, retention and its end."""

import json
from dataclasses import replace

import pytest
from sqlalchemy import func, select

from dispatcher.contract.environments import EnvironmentChange
from dispatcher.db import tables
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.customers import erasures
from dispatcher.operations.installation import environments
from dispatcher.worker import maintenance
from tests.pages.visitors import Visitor, portal_link, staff_visitor, words
from tests.support.api import Api, Customer
from tests.support.waiting import wait_for
from tests.svix.conftest import at_once


@pytest.fixture
def stack(start_stack):
    """Not the shared one, whose other tests expect an installation with only `live`."""
    return start_stack()


@pytest.fixture
def test(stack):
    stack.api.call("PUT", "/v1/environments/test", {})
    return Api(stack.url, stack.api.key, "test")


def code(api, method, path, body=None, *, expect):
    return api.call(method, path, body, expect=expect)["code"]


def test_the_same_names_exist_in_each_and_only_live_bodies_lack_the_environment(stack, test, sink):
    hooks, sent = (
        {},
        {"id": "pay_1", "idempotency_key": "ключ", "uid": "u1", "timestamp": "2026-01-01T00:00:00Z"},
    )
    for name, api in (("live", stack.api), ("test", test)):
        acme, hooks[name] = Customer(api, "acme"), sink.hook()
        acme.api.post(
            "/v1/endpoints",
            {"customer": "acme", "url": hooks[name].url, "uid": "erp"},
            headers={"Idempotency-Key": "one"},
            expect=201,
        )
        event = acme.event(data={"in": name}, **sent)
        assert api.post("/v1/events", event, expect=202) == api.post("/v1/events", event, expect=200)
        assert [(each["event"], each["customer"]) for each in acme.settle()] == [("pay_1", "acme")]
        assert api.get("/v1/events/pay_1")["data"] == {"in": name}

    head = b'{"id":"pay_1","type":"invoice.paid","timestamp":"2026-01-01T00:00:00.000Z","customer":"acme",'
    [live], [other] = hooks["live"].requests, hooks["test"].requests
    assert live.body == head + b'"data":{"in": "live"}}'
    assert other.body == head + b'"environment":"test","data":{"in": "test"}}'
    assert (other.headers["webhook-id"], other.headers["webhook-environment"]) == ("pay_1", "test")
    assert "webhook-environment" not in live.headers
    stack.api.get("/v1/events/test~pay_1", expect=404)
    stack.api.get("/v1/customers/test~acme", expect=404)
    stack.api.get("/api/v1/app/test~acme", expect=404)


def test_emits_of_several_environments_may_share_a_commit(stack, test):
    apis = [stack.api, test, stack.api.new_environment()]
    at_once(30, lambda n: Customer(apis[n % 3], "acme").emit(id=f"e{n // 3}", data=n % 3))
    for number, api in enumerate(apis):
        assert [api.get(f"/v1/events/e{n}")["data"] for n in range(10)] == [number] * 10
        assert len(api.every("/v1/events", limit=3)) == 10


def test_a_batch_and_a_poll_name_their_environment(test, sink):
    acme, hook = Customer(test, "acme"), sink.hook()
    acme.endpoint(hook, batch={"max_events": 2, "max_wait": 30})
    polled = test.post("/v1/endpoints", {"customer": "acme", "kind": "poll"})["id"]
    events = acme.emit_many(2)
    batch = hook.wait()[0].json
    assert batch["environment"] == "test"
    assert [(each["id"], each["environment"]) for each in batch["data"]] == [
        (e["id"], "test") for e in events
    ]
    consumer = Api(test.url, test.post(f"/v1/endpoints/{polled}/poll-token")["token"])
    fetched = consumer.post(f"/v1/endpoints/{polled}/poll", {"wait": 5})["data"]
    assert [json.loads(each["body"]) for each in fetched] == batch["data"]


def test_a_key_acts_in_its_own_environment_and_makes_no_key_that_reaches_further(stack, test):
    made = test.post("/v1/keys", {"name": "ci", "scope": "admin"})
    key = Api(stack.url, made["key"])
    assert made["environment"] == "test"
    event = Customer(key, "acme").emit()
    assert [each["id"] for each in test.every("/v1/events")] == [event["id"]]
    assert stack.api.every("/v1/events") == []
    assert [each["name"] for each in key.get("/v1/environments")["data"]] == ["test"]
    key.get("/v1/environments/live", expect=404)

    for name in ("live", "nowhere", "*"):
        assert code(Api(stack.url, key.key, name), "GET", "/v1/events", expect=403) == "wrong_environment"
        wider = {"name": "a", "scope": "emit", "environment": name}
        assert code(key, "POST", "/v1/keys", wider, expect=403) == "wrong_environment"
    for method in ("PUT", "DELETE"):
        key.call(method, "/v1/environments/test", expect=403)
    for name in ("nowhere", "*", "Тест".encode()):
        assert code(Api(stack.url, test.key, name), "GET", "/v1/events", expect=404) == "unknown_environment"
    Api(stack.url, test.key, "nowhere").get("/api/v1/app", expect=404)
    stack.api.post("/v1/keys", {"name": "a", "scope": "emit", "environment": "nowhere"}, expect=404)
    stack.api.post("/v1/keys", {"name": "a", "customer": "acme", "environment": "*"}, expect=422)

    everywhere = stack.api.post("/v1/keys", {"name": "all", "scope": "read", "environment": "*"})
    assert Api(stack.url, everywhere["key"], "test").every("/v1/events") != []
    assert Api(stack.url, everywhere["key"]).every("/v1/events") == []
    assert [each["name"] for each in key.every("/v1/keys")] == ["ci"]
    assert [each["name"] for each in test.every("/v1/keys")] == ["all", "ci"]
    key.delete(f"/v1/keys/{everywhere['id']}", expect=404)


def test_settings_have_defaults_and_limits(stack, test):
    listed = stack.api.get("/v1/environments")["data"]
    assert [(each["name"], each["alerts"]) for each in listed] == [("live", True), ("test", False)]
    for name, body in [("Test", {}), ("a~b", {}), ("тест", {}), ("test", {"retention_days": 9000})]:
        stack.api.call("PUT", f"/v1/environments/{name}", body, expect=422)
    assert code(stack.api, "DELETE", "/v1/environments/live", expect=409) == "live_environment"
    stack.api.delete("/v1/environments/nowhere", expect=404)
    assert (
        len({each["created_at"] for each in at_once(6, lambda _: test.call("PUT", "/v1/environments/b", {}))})
        == 1
    )
    assert [each["target"] for each in stack.api.every("/v1/audit-log", action="environment.created")] == [
        "b",
        "test",
    ]


def test_the_catalog_is_each_environments_own(stack, test):
    test.call("PUT", "/v1/event-types/invoice.paid", {"schema": {"required": ["total"]}})
    assert "invoice.paid" in test.get("/v1/catalog/openapi.json")["webhooks"]
    assert not stack.api.get("/v1/catalog/openapi.json").get("webhooks")
    Customer(stack.api).emit()
    assert code(test, "POST", "/v1/events", Customer(test).event(), expect=422) == "schema_violation"
    stack.api.call("PUT", "/v1/event-types/invoice.paid", {})
    stack.api.delete("/v1/event-types/invoice.paid")
    test.get("/v1/event-types/invoice.paid")


def samples(api):
    lines = api.request("GET", "/metrics").text.splitlines()
    return {name: float(value) for name, value in (each.rsplit(" ", 1) for each in lines if each[0] != "#")}


def test_a_failure_tells_only_its_own_environment_and_pages_nobody_unless_it_has_alerts(stack, test, sink):
    told = {}
    for api in (stack.api, test):
        told[api] = sink.hook()
        Customer(api, "_system").endpoint(told[api], event_types=["delivery.failed"])
    acme = Customer(test, "acme")
    acme.endpoint(sink.hook(400))
    event = acme.emit()
    test.post("/v1/events", {}, expect=422)
    Api(stack.url, stack.api.key, "deleted").post("/v1/events", acme.event(), expect=404)
    notice = told[test].wait()[0].json
    assert (notice["customer"], notice["environment"]) == ("_system", "test")
    assert (notice["data"]["customer"], notice["data"]["event"]) == ("acme", event["id"])
    assert stack.api.every("/v1/events") == []

    failed = 'dispatcher_attempts_total{environment="test",outcome="failed"}'
    own_key = stack.api_with("metrics", environment="test")
    wait_for(lambda: samples(own_key).get(failed) == 1)
    assert samples(own_key)["dispatcher_dead_letters"] == 1
    for key in (stack.api, stack.api_with("metrics")):
        seen = samples(key)
        assert seen["dispatcher_dead_letters"] == seen['dispatcher_events_total{result="rejected"}'] == 0
        assert [name for name in seen if "environment" in name] == []
    console = staff_visitor(stack)
    assert "HTTP 400" not in words(console.get())
    assert "HTTP 400" in words(console.get("~test/"))

    stack.api.call("PUT", "/v1/environments/test", {"alerts": True})
    assert (samples(stack.api)[failed], samples(stack.api)["dispatcher_dead_letters"]) == (1, 1)


def test_retention_and_erasure_keep_to_their_environment(stack, test, sink):
    short = stack.api.new_environment(retention_days=0.000001)
    for api in (stack.api, test, short):
        acme = Customer(api, "acme")
        acme.endpoint(sink.hook(400))
        acme.emit(id="one")
        acme.settle()
    test.delete("/v1/customers/acme")
    assert test.every("/v1/events") == []  # Nor is the notice about its failure left.

    def has_expired():
        maintenance.apply_retention(stack.services)
        return short.every("/v1/events") == []

    wait_for(has_expired)
    assert [each["type"] for each in stack.api.every("/v1/events")] == ["delivery.failed", "invoice.paid"]
    Customer(test, "acme").emit(id="one", data="anew")
    assert [each["id"] for each in test.every("/v1/customers") if each["id"] != "_system"] == ["acme"]


def row_counts(stack):
    shared = (tables.metrics, tables.state, tables.audit_log)
    with stack.services.database.read() as connection:
        counts = {
            name: connection.scalar(select(func.count()).select_from(table))
            for name, table in tables.metadata.tables.items()
            if table not in shared
        }
    return {name: count for name, count in counts.items() if count}


def test_deleting_one_ends_its_keys_and_links_and_leaves_no_row(start_stack, sink):
    stack = start_stack(workers=0)
    before, api = row_counts(stack), stack.api.new_environment()
    key, portal = stack.api_with("emit", environment=api.environment), Visitor(stack)
    api.call("PUT", "/v1/event-types/invoice.paid", {})
    for number in range(60):  # More than the request itself erases.
        customer = Customer(api, f"c{number}")
        endpoint = customer.endpoint(sink.hook())
        customer.emit(versions={"v2": 1}, references=["r"])
    api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": "2020-01-01T00:00:00Z"})
    portal.open(portal_link(customer))

    path = f"/v1/environments/{api.environment}"
    stack.api.delete(path)
    key.post("/v1/events", customer.event(), expect=401)
    portal.get(expect=401)
    assert code(api, "GET", "/v1/events", expect=404) == "unknown_environment"
    assert code(stack.api, "PUT", path, {}, expect=409) == "being_deleted"

    stack.add_workers(2)
    wait_for(lambda: row_counts(stack) == before)
    assert [hook for hook in sink.hooks.values() if hook.requests] == []
    stack.api.call("PUT", path, {})
    assert api.every("/v1/audit-log") == api.every("/v1/customers") == []
    assert not stack.logged("worker_fault")


def test_emits_that_race_a_deletion_leave_nothing_behind(stack, test):
    before = row_counts(stack)

    def emit_or_delete(number):
        if number == 20:
            return stack.api.request("DELETE", "/v1/environments/test").status_code
        return test.request("POST", "/v1/events", Customer(test, f"c{number % 7}").event()).status_code

    assert set(at_once(60, emit_or_delete)) <= {202, 204, 404, 503}
    wait_for(lambda: row_counts(stack) == before | {"webhook_environments": 1})


def test_an_installation_with_only_live_sees_nothing_of_them(stack):
    console, portal = staff_visitor(stack, "admin"), Visitor(stack)
    portal.open(portal_link(stack.customer()))
    for page in (console.get(), console.get("deliveries"), console.get("search", q="a"), portal.get()):
        assert "nvironment" not in page.text
    environments.put(stack.services, SYSTEM, "test", EnvironmentChange())
    assert 'aria-label="Environment"' in console.get().text
    assert "nvironment" not in portal.get().text


def test_search_says_when_a_match_is_in_another_environment(stack, test):
    event, console = Customer(test, "acme").emit(references=["Заказ-77"]), staff_visitor(stack)
    for typed in (event["id"], "Заказ-77", "acme"):
        assert "There is a match in the environment test" in words(console.get("search", q=typed))
    assert console.get("~test/search", q="Заказ-77").url.endswith(
        f"/~test/customers/acme/events/{event['id']}"
    )
    Customer(stack.api, "acme").emit(references=["Заказ-77"])
    assert "also a match in the environment live" in words(console.get("~test/search", q="Заказ-77"))
    portal = Visitor(stack)
    portal.open(portal_link(Customer(stack.api, "acme")))
    assert "environment" not in words(portal.get("search", q=event["id"]))


def test_the_console_adds_changes_and_deletes_one_and_a_stale_tab_changes_nothing(stack):
    admin = staff_visitor(stack, "admin")
    assert "a to z" in words(admin.post("environments", 422, name="Тест"))
    admin.post("environments", name=" test ")
    admin.post("environments/settings", name="test", seen="None False", retention_days="7", alerts="on")
    admin.post("environments", name="test")
    admin.post("environments/settings", 409, name="test", seen="None False", retention_days="1")
    assert stack.api.get("/v1/environments/test").items() >= {"retention_days": 7, "alerts": True}.items()
    admin.post("environments/delete", 422, name="test", confirmation="live")
    for _ in range(2):
        admin.post("environments/delete", name="test", confirmation="test")
    assert "There is no environment test" in words(admin.get("~test/deliveries", 404))
    admin.post("~test/keys", 404, name="late", scope="emit")
    assert stack.api.every("/v1/keys") == []


def test_notices_about_an_erased_customer_are_hidden_at_once_whatever_the_names(start_stack, sink):
    stack = start_stack()
    for name in ("live", "test", "billing_system"):
        stack.api.call("PUT", f"/v1/environments/{name}", {})
        acme = Customer(Api(stack.url, stack.api.key, name), "acme")
        acme.endpoint(sink.hook(400))
        acme.emit()
        acme.settle()
        Customer(acme.api, "_systems").emit(references=["acme"])
    stack.workers[0].stop()
    for name in ("live", "test", "billing_system"):
        api = Api(stack.url, stack.api.key, name)
        assert len(api.every("/v1/events", reference="acme")) == 2
        with stack.services.database.write() as connection:
            erasures.start(replace(SYSTEM, environment=name), "acme", connection)
        assert [each["customer"] for each in api.every("/v1/events")] == ["_systems"]
