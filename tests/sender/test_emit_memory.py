"""On PostgreSQL an emit rests on what earlier ones read. Here every change comes from another process."""

import pytest
from msgspec import Raw

from dispatcher.common.errors import Conflict, Invalid
from dispatcher.contract.inputs import NewEvent
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from tests.support.costs import watching
from tests.support.stack import Stack

URL = "https://never-called.loopback.test/"


@pytest.fixture(scope="module")
def stack(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Stack(postgres.create_database(), folder, workers=0, DISPATCHER_STRICT_EVENT_TYPES=1) as started:
        yield started


class Product:
    """Its emitter has seen its customer, who has one endpoint, and its type."""

    def __init__(self, stack):
        self.stack, self.api, self.emitter = stack, stack.api, Emitter(stack.services)
        self.customer = stack.customer().id
        self.type = f"kind.{self.customer}"
        self.describe()
        self.endpoint = self.add_endpoint()
        self.emit()

    def describe(self, **fields):
        assert self.api.request("PUT", f"/v1/event-types/{self.type}", {"description": "A", **fields}).ok

    def add_endpoint(self, **options):
        return self.api.post("/v1/endpoints", {"customer": self.customer, "url": URL, **options})["id"]

    def emit(self, data=b'{"n": 1}', **options):
        new = NewEvent(customer=self.customer, type=self.type, data=Raw(data), **options)
        return self.emitter.emit(SYSTEM, new)

    def routes(self):
        made = self.api.every("/v1/deliveries", event=self.emit().event.id)
        return {each["endpoint"]: each["status"] for each in made}

    def statements(self, **options):
        with watching(self.stack.services) as (statements, _):
            self.emit(**options)
        return len(statements)


@pytest.fixture
def product(stack):
    return Product(stack)


def test_an_ordinary_emit_is_one_statement(product):
    assert product.statements() == product.statements(idempotency_key="k", references=["order-1"]) == 1
    assert len(product.api.every("/v1/events", customer=product.customer, reference="order-1")) == 1
    assert product.routes() == {product.endpoint: "pending"}
    product.api.request("DELETE", f"/v1/endpoints/{product.endpoint}")
    assert product.statements() > 1
    assert (product.statements(), product.routes()) == (1, {})


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"status": "disabled"}, "skipped"),
        ({"filter": [{"path": "n", "op": "eq", "value": 2}]}, None),
        ({"channels": ["other"]}, None),
        ({"ordered": True}, "pending"),
    ],
)
def test_the_next_emit_follows_a_changed_endpoint(product, change, status):
    product.api.patch(f"/v1/endpoints/{product.endpoint}", change)
    assert product.routes().get(product.endpoint) == product.routes().get(product.endpoint) == status
    assert (product.statements() == 1) == ("ordered" not in change)


def test_the_next_emit_reaches_a_new_endpoint(product):
    added = product.add_endpoint()
    assert product.routes().keys() == {product.endpoint, added}


def test_an_erased_customer_starts_afresh(product):
    for _ in range(2):  # The second time it has no endpoint whose loss would show.
        assert product.api.request("DELETE", f"/v1/customers/{product.customer}").ok
        assert product.routes() == {}
        assert len(product.api.every("/v1/events", customer=product.customer)) == 1


def test_the_next_emit_follows_a_changed_type(product):
    product.describe(schema={"required": ["total"]})
    with pytest.raises(Invalid, match="total"):
        product.emit()
    product.describe(schema=None)
    assert product.emit().is_new
    product.api.request("DELETE", f"/v1/event-types/{product.type}")
    with pytest.raises(Invalid, match="catalog"):
        product.emit()
    product.describe()
    assert product.emit().is_new


@pytest.mark.parametrize("field", ["id", "idempotency_key"])
def test_a_repeat_is_recognised(product, field):
    key = {field: f"once-{product.customer}"}
    first = product.emit(**key)
    assert product.emit(**key) == (first.event, False)
    with pytest.raises(Conflict):
        product.emit(b"2", **key)
    assert len(product.api.every("/v1/deliveries", customer=product.customer)) == 2
