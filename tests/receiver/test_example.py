"""The example app, and the manual's snippets."""

import hmac
import json
import re
import runpy
import sys

import flask
import pytest
from flask_wtf import CSRFProtect

from dispatcher.receiver import Rejected, verify
from tests.receiver import providers
from tests.receiver.harness import Harness
from tests.receiver.providers import BODY, SECRET
from tests.support.processes import ROOT, Process, environment
from tests.support.waiting import wait_for

APP = ROOT / "examples" / "receiver" / "app.py"


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    given = {"WEBHOOK_SECRET": SECRET, "DATABASE_URL": f"sqlite:///{tmp_path}/app.db"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    return given


def post(app, event_type, day, **data):
    body = json.dumps({"type": event_type, "timestamp": f"2026-01-0{day}T00:00:00Z", "data": data})
    sent = providers.standard(body.encode(), f"evt_{day}")
    assert (
        app.test_client().post("/webhooks/billing", data=sent.body, headers=sent.headers).status_code == 200
    )


def snippets(page):
    names = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(snippet, names)
    return names


@pytest.mark.slow
def test_the_example_keeps_each_invoices_latest_status(settings, tmp_path):
    example = runpy.run_path(str(APP))
    app = example["app"]
    post(app, "invoice.paid", 2, id="a")
    post(app, "invoice.created", 1, id="a")
    post(app, "invoice.created", 3)
    post(app, "invoice.created", 4, id="b")
    command = [sys.executable, "-m", "flask", "--app", APP, "process"]
    with Process(command, tmp_path / "log", env=environment(**settings)):
        wait_for(lambda: "b" in app.test_client().get("/invoices").json)
    assert app.test_client().get("/invoices").json == {"a": "paid", "b": "created"}
    example["receiver"].close()


def test_the_manuals_snippets_work_together(settings, monkeypatch):
    manual = snippets("receiver.md")
    with Harness(settings["DATABASE_URL"], monkeypatch) as stored:
        stored.execute("CREATE TABLE invoices AS SELECT 'a' AS id, 'open' AS status")
        post(manual["app"], "invoice.paid", 1, id="a", status="paid")
        manual["receiver"].process(manual["router"], burst=True)
        manual["receiver"].close()
        with stored.database.read() as connection:
            assert connection.exec_driver_sql("SELECT status FROM invoices").scalar() == "paid"
    sent = providers.standard()
    assert manual["view"](sent.body, sent.headers) == ("", 204)
    assert manual["view"](b"{}", sent.headers)[1] == 401
    assert manual["shops"].secrets_for("acme") == [SECRET]


def test_the_manuals_scheme_verifies():
    headers = {"Acme-Signature": hmac.digest(b"key", BODY, "sha256").hex()}
    acme = snippets("providers.md")["acme"]
    assert verify(BODY, headers, "key", scheme=acme).id == "evt_1"
    with pytest.raises(Rejected, match="No signature matches"):
        verify(BODY, headers, "other", scheme=acme)


def test_the_route_works_beside_an_apps_csrf_protection(lite):
    app = flask.Flask(__name__)
    app.secret_key = "for the app's own forms"
    app.register_blueprint(CSRFProtect(app).exempt(lite.receiver.blueprint()))
    sent = providers.twilio()
    assert app.test_client().post("/webhooks/twilio", data=sent.body, headers=sent.headers).status_code == 200
