"""Runs the manual's snippets against a dispatcher, with a loopback server as the customer's URL."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import stripe
from sqlalchemy import create_engine, inspect
from standardwebhooks import Webhook

from dispatcher import outbox, testing
from dispatcher.client import Client
from dispatcher.contract import signing
from dispatcher.outbox import by_url, forwarder
from dispatcher.web.api import ROUTES
from tests.support.api import Customer
from tests.support.processes import ROOT
from tests.support.stack import Stack


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


@pytest.fixture(scope="module")
def own_stack(tmp_path_factory):
    """Not the shared one, since the snippets change the catalog."""
    folder = tmp_path_factory.mktemp("manual")
    with Stack(f"sqlite:///{folder}/manual.db", folder) as running:
        yield running


@pytest.fixture
def acme(own_stack):
    customer = Customer(own_stack.api)
    customer.id = "acme"
    yield customer
    for path in ("/v1/customers/acme", "/v1/event-types/invoice.paid"):
        own_stack.api.request("DELETE", path)


@pytest.fixture
def hook(sink):
    return sink.hook()


@pytest.fixture
def follow(own_stack, acme, hook, monkeypatch, tmp_path):
    """Runs a page from top to bottom, then the tests that it defines. Returns its names."""
    settings = {
        "DISPATCHER_URL": own_stack.url,
        "DISPATCHER_CLIENT_KEY": own_stack.api.key,
        "DISPATCHER_OUTBOX_DATABASE_URL": f"sqlite:///{tmp_path}/product.db",
        "WEBHOOK_SECRET": signing.new_secret(),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(page, languages=("python", "sh")):
        names = {"__name__": "manual"}
        for language, written in blocks(page, *languages):
            code = re.sub(r'https://[\w.]*example[\w./]*(?=")', hook.url, written)
            code = code.replace("http://127.0.0.1:8000", own_stack.url)
            if language == "python":
                exec(compile(code, page, "exec"), names)
            else:
                script = code.replace("curl ", "curl --silent --fail ")
                subprocess.run(["bash", "-ec", script], env=own_stack.env | settings, check=True)
        for name in [name for name in names if name.startswith("test_")]:
            names[name]()
        return names

    return run


def test_readme(follow, hook):
    secret = follow("README.md", ["python"])["endpoint"].secret
    [request] = hook.wait()
    assert Webhook(secret).verify(request.body, request.headers)["data"] == {"amount": 4200}


@pytest.mark.slow
def test_emitting(follow, acme, hook):
    follow("docs/emitting.md")
    acme.settle()
    sent = sorted((each.json["data"]["amount"], "test" in each.json) for each in hook.requests)
    assert sent == [(150, False), (900, False), (4200, False), (4200, True)]
    assert len(acme.api.every("/v1/events", customer="acme")) == 5


def test_catalog(follow, acme, sink):
    subscriptions = [None, ["*"], ["invoice.*"], ["v2.invoice.*"]]
    hooks = [sink.hook() for _ in subscriptions]
    for hook, wanted in zip(hooks, subscriptions, strict=True):
        acme.endpoint(hook, event_types=wanted)
    follow("docs/catalog.md")
    acme.settle()
    acme.api.delete("/v1/event-types/v2.invoice.paid")
    sent = [[each.json["type"] for each in hook.requests] for hook in hooks]
    assert sent == [["invoice.paid"]] * 3 + [["v2.invoice.paid"]]


@pytest.mark.slow
def test_outbox(follow, acme):
    event_id = follow("docs/outbox.md")["event_id"]
    assert acme.api.get(f"/v1/events/{event_id}")["data"] == {"order": 1042}


def test_the_outbox_in_plain_sql(new_database, product_database, own_stack, acme):
    script = "".join(code for _, code in blocks("docs/outbox.md", "sql"))
    engine = create_engine(new_database().replace("postgres://", "postgresql+psycopg://"))
    if engine.dialect.name == "sqlite":
        script = re.sub("bigint .* KEY", "integer PRIMARY KEY AUTOINCREMENT", script)
    with engine.begin() as connection:
        for statement in script.split(";")[:-1]:
            connection.exec_driver_sql(statement)
        outbox.emit(connection, **acme.event())
    by_hand, declared = (
        [column["name"] for column in inspect(each).get_columns("webhook_outbox")]
        for each in (engine, product_database)
    )
    assert by_hand == declared
    assert forwarder.forward_batch(by_url.SqlOutbox(engine), Client(own_stack.url, own_stack.api.key)) == (
        2,
        0,
    )
    engine.dispose()


def test_python(follow, hook):
    follow("docs/python.md")
    assert sorted(each.json["data"]["seat"] for each in hook.wait(3)) == [0, 1, 2]
    page = (ROOT / "docs/python.md").read_text()
    public = [name for name in dir(Client) if name[0] != "_"] + testing.__all__ + outbox.__all__
    assert [name for name in public if f"`{name}" not in page] == []


def test_receiving(follow, acme, sink):
    page = follow("docs/receiving.md")
    shared, asymmetric = sink.hook(), sink.hook()
    secret, endpoint = acme.endpoint(shared)["secret"], acme.endpoint(asymmetric, signature="v2a")
    acme.emit()
    [first], [second] = shared.wait(), asymmetric.wait()
    assert page["is_authentic"](secret, first.headers, first.body)
    assert not page["is_authentic"](secret, first.headers, first.body + b" ")
    assert not page["is_authentic"](secret, {}, first.body)
    assert page["read_event"](endpoint["id"], endpoint["secret"], second.headers, second.body) == second.json


def test_migrating(follow, acme, hook):
    follow("docs/migrating.md")
    page = follow("docs/migrating.md")  # It says that it can be run again.
    acme.settle()
    [sent] = hook.requests
    assert sent.body == b'{"id": "ev_8841", "event": "order.placed", "payload": {"order": 1042}}'
    assert (sent.event_id, sent.headers["user-agent"]) == ("ev_8841", "Shop-Webhooks/1.0")
    stripe.WebhookSignature.verify_header(
        sent.body.decode(), sent.headers["shop-signature"], "old secret", 300
    )

    page["retire_legacy_header"]("acme")
    acme.emit()
    assert "shop-signature" not in hook.wait(2)[1].headers


def test_destinations(follow):
    assert '"amount":4200' in follow("docs/destinations.md")["message"].body


def test_svix(follow, acme):
    assert follow("docs/svix.md")["message"].id in [each["id"] for each in acme.api.every("/v1/events")]


@pytest.mark.slow
def test_api(follow, acme, hook):
    follow("docs/api.md")
    acme.emit(data={"currency": "EUR", "amount": 999})
    wanted = acme.emit(data={"currency": "EUR", "amount": 1000})
    acme.settle()
    assert hook.event_ids == [wanted["id"]]


def test_the_api_page_has_every_route_and_verdict():
    page = (ROOT / "docs/api.md").read_text()
    paths = {re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", route.path) for route in ROUTES}
    assert set(re.findall(r" (/v1/[^`\s]+)`", page)) == paths
    codes = set(
        re.findall(r'_Finding\(\s*"(\w+)"', (ROOT / "dispatcher/operations/events/verdicts.py").read_text())
    )
    assert "filtered" in codes
    assert {code for code in codes if f"`{code}`" not in page} == set()
