import html
import importlib.util
import json
import re
import sys
import threading

import pytest
import requests

from dispatcher import testing
from tests.integration import ONE_DATABASE
from tests.support.processes import DISPATCHER, ROOT, Process, environment, run_cli


@pytest.fixture
def shop(stack, customer, database_url, monkeypatch):
    """The example's names, with a merchant of this test's own."""
    monkeypatch.setenv("SHOP_DATABASE_URL", database_url.replace("postgres://", "postgresql+psycopg://"))
    monkeypatch.setenv("DISPATCHER_URL", stack.url)
    monkeypatch.setenv("DISPATCHER_CLIENT_KEY", stack.api.key)
    spec = importlib.util.spec_from_file_location("shop", ROOT / "examples/shop/shop.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "shop", module)
    spec.loader.exec_module(module)
    module.MERCHANT = customer.id
    yield module
    module.engine.dispose()


def order(shop, quantity):
    return (
        shop.app.test_client().post("/orders", data={"product": "teapot", "quantity": quantity}).status_code
    )


def test_a_rolled_back_order_sends_nothing(shop, forwarder_settings, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook)
    assert [order(shop, quantity) for quantity in (11, 3)] == [409, 303]
    assert "7 in stock" in shop.app.test_client().get("/").text

    assert (
        run_cli("outbox", "--once", env=environment(**forwarder_settings)).stdout
        == "Forwarded 1, rejected 0.\n"
    )
    customer.settle()
    assert [request.json["data"]["quantity"] for request in hook.requests] == [3]


def test_a_forwarder_killed_mid_batch_loses_and_doubles_nothing(
    shop, forwarder_settings, gateway, customer, sink, tmp_path
):
    hook = sink.hook()
    customer.endpoint(hook)
    assert [order(shop, 1) for _ in range(4)] == [303] * 4
    env = environment(**forwarder_settings | {"DISPATCHER_URL": gateway.url})

    for accepted in (False, True):  # Killed before the API has the batch, then after it has committed it.
        reached, killed = threading.Event(), threading.Event()

        def hang(forward, accepted=accepted, reached=reached, killed=killed):
            assert not accepted or forward().status == 202
            reached.set()
            killed.wait(60)

        gateway.script.append(hang)
        with Process([*DISPATCHER, "outbox", "--once"], tmp_path / "log", env=env) as forwarder:
            forwarder.wait_until(reached.is_set)
        killed.set()
        assert order(shop, 1) == 303

    assert run_cli("outbox", "--once", env=env).returncode == 0
    assert [len(json.loads(body)["events"]) for _, _, body in gateway.requests] == [4, 5, 6]
    customer.settle()
    assert sorted(request.json["data"]["order"] for request in hook.requests) == [1, 2, 3, 4, 5, 6]
    with shop.engine.connect() as connection:
        assert testing.outbox_events(connection) == []


@ONE_DATABASE
def test_the_shop_embeds_its_merchants_portal(shop, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook)
    link = html.unescape(re.search(r'<iframe src="([^"]+)"', shop.app.test_client().get("/webhooks").text)[1])
    assert hook.url in requests.get(link).text

    shop.webhooks.delete_portal_links(customer.id)
    assert requests.get(link).status_code == 401
