"""Each row of the outbox goes to its own environment, and `dispatcher.testing` keeps them apart too."""

import json

import pytest
from sqlalchemy import MetaData, create_engine, text

from dispatcher import outbox, testing
from dispatcher.client import Client, Conflict, Invalid
from tests.integration import ONE_DATABASE
from tests.support.api import Api, Customer
from tests.support.processes import DISPATCHER, Process, environment, run_cli
from tests.support.waiting import wait_for

EVENT = {"customer": "acme", "type": "invoice.paid", "data": {"n": 1}}


class Product:
    """Its database, and the forwarder with a key of the given environment."""

    def __init__(self, database_url, api):
        self.url, self.api = database_url, api
        self.engine = create_engine(database_url.replace("postgres://", "postgresql+psycopg://"))
        outbox.table(MetaData()).create(self.engine)

    def emit(self, customer, *environments, **fields):
        with self.engine.begin() as connection:
            return [
                outbox.emit(connection, environment=each, **customer.event(**fields)) for each in environments
            ]

    def settings(self, key_for):
        key = self.api.post("/v1/keys", {"name": "outbox", "scope": "emit", "environment": key_for})["key"]
        return environment(
            DISPATCHER_OUTBOX_DATABASE_URL=self.url, DISPATCHER_URL=self.api.url, DISPATCHER_CLIENT_KEY=key
        )

    def run(self, *arguments, key_for="*"):
        return run_cli("outbox", *arguments, env=self.settings(key_for))

    def rejected(self):
        listed = map(json.loads, self.run("rejected", "--json").stdout.splitlines())
        return {row["id"]: row["rejection"].partition(":")[0] for row in listed}


@pytest.fixture
def product(database_url, api):
    made = Product(database_url, api)
    yield made
    made.engine.dispose()


@pytest.fixture
def twin(api, customer):
    """The same customer in another environment."""
    return Customer(api.new_environment(), customer.id)


def stored_ids(customer):
    return [event["id"] for event in customer.api.every("/v1/events", customer=customer.id)][::-1]


def test_each_row_goes_to_its_environment_in_order(product, customer, twin):
    test = twin.api.environment
    emitted = product.emit(customer, *[None, test, "live", test] * 3)
    [keyed, same] = product.emit(customer, None, test, idempotency_key="order-1")
    assert product.run("--once").stdout == "Forwarded 14, rejected 0.\n"
    assert stored_ids(customer) == [*emitted[::2], keyed]
    assert stored_ids(twin) == [*emitted[1::2], same]


@ONE_DATABASE
def test_a_key_for_one_environment_sends_nothing_to_another(product, customer, twin):
    test = twin.api.environment
    first, live, *others = product.emit(customer, None, "live", test, None, test)
    assert product.run("--once", key_for=test).stdout == "Forwarded 4, rejected 1.\n"
    assert (stored_ids(customer), stored_ids(twin)) == ([], [first, *others])
    assert product.rejected() == {live: "wrong_environment"}

    [stray] = product.emit(customer, test)
    product.run("retry")
    product.run("--once", key_for="live")
    assert (stored_ids(customer), product.rejected()) == ([live], {stray: "wrong_environment"})


@ONE_DATABASE
def test_the_option_is_for_rows_that_name_no_environment(product, customer, twin):
    test = twin.api.environment
    first, live, *others = product.emit(customer, None, "live", test, None)
    assert product.run("--once", "--environment", test).returncode == 0
    assert (stored_ids(customer), stored_ids(twin)) == ([live], [first, *others])


@ONE_DATABASE
@pytest.mark.parametrize("once", [[], ["--once"]])
def test_a_wrong_option_stops_the_forwarder_and_touches_no_row(product, customer, twin, once):
    product.emit(customer, None)
    for name, key_for in [("typo", "*"), (twin.api.environment, "live"), ("", "*")]:
        ran = product.run(*once, "--environment", name, key_for=key_for)
        assert (bool(ran.returncode), "--environment" in ran.stderr) == (True, True)
    assert (product.rejected(), stored_ids(customer)) == ({}, [])


def test_rows_of_a_missing_environment_wait_for_it_and_hold_up_no_other(product, api, customer, tmp_path):
    name = f"later-{customer.id}"
    *early, live = product.emit(customer, name, name, None)
    with Process(
        [*DISPATCHER, "outbox", "--interval", 0.01], tmp_path / "log", env=product.settings("*")
    ) as ran:
        ran.wait_until(lambda: stored_ids(customer) == [live])
        assert product.rejected() == dict.fromkeys(early, "unknown_environment")
        api.call("PUT", f"/v1/environments/{name}", {})
        product.run("retry")
        wait_for(lambda: stored_ids(Customer(Api(api.url, api.key, name), customer.id)) == early)
        assert ran.stop() == 0


@ONE_DATABASE
def test_a_name_that_no_environment_can_have_never_means_live(product, customer):
    with pytest.raises(Invalid, match="environment"):
        product.emit(customer, "")
    names = {"empty": "", "number": 0, "false": False, "list": ["test"], "upper": "Test", "all": "*"}
    rows = [{"id": key, "event": json.dumps(customer.event(environment=name))} for key, name in names.items()]
    with product.engine.begin() as connection:
        connection.execute(text("INSERT INTO webhook_outbox (id, event) VALUES (:id, :event)"), rows)
    product.run("--once")
    assert (product.rejected(), stored_ids(customer)) == (dict.fromkeys(names, "invalid_field"), [])


@ONE_DATABASE
def test_a_forwarder_that_passes_the_row_on_as_it_is_gets_it_rejected(product, api, customer, twin):
    """As that of a release without environments does."""
    product.emit(customer, twin.api.environment, None)
    with product.engine.connect() as connection:
        named, plain = map(json.loads, connection.scalars(text("SELECT event FROM webhook_outbox")))
    assert api.post("/v1/events/batch", {"events": [named]}, expect=422)["code"] == "unknown_field"
    assert "environment" not in plain


def test_later_shapes_arrive_byte_for_byte(product, twin, sink):
    hook = sink.hook()
    twin.endpoint(hook, version="v2", body_format="raw")
    product.emit(twin, twin.api.environment, versions={"v2": b'{ "total": 1.10 }'})
    product.run("--once")
    assert hook.wait()[0].body == b'{ "total": 1.10 }'


@ONE_DATABASE
def test_outbox_events_merges_repeats_only_within_an_environment(product):
    with product.engine.begin() as connection:
        for name in (None, "test", "live", "test"):
            outbox.emit(connection, **EVENT, idempotency_key="k", versions={"v2": [1]}, environment=name)
        found = [(each.environment, each.versions) for each in testing.outbox_events(connection)]
    assert found == [(None, {"v2": [1]}), ("test", {"v2": [1]})]


def test_capture_keeps_environments_apart():
    live, test = Client(), Client(environment="test")
    with testing.capture() as emitted:
        live.emit(**EVENT, id="same", idempotency_key="k")
        later = {**EVENT, "id": "same", "idempotency_key": "k", "versions": {"v2": {"m": 1}}}
        test.emit_batch([later, later])
        with pytest.raises(Conflict, match="versions"):
            test.emit(**EVENT, id="same")
        assert "environment=test" in test.create_portal_link("acme").url
    assert [(each.environment, each.versions) for each in emitted] == [
        (None, None),
        ("test", {"v2": {"m": 1}}),
    ]
