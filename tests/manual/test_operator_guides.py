"""The guides for the operator. tests/deploying runs those for backups and the chart's values."""

import re
import subprocess
from dataclasses import fields

import pytest
import requests
from standardwebhooks import Webhook

from dispatcher.common.settings import Settings
from tests.manual.reader import blocks
from tests.pages.visitors import Visitor, words
from tests.support.api import Api, Customer
from tests.support.mailbox import Mailbox
from tests.support.processes import environment, free_port
from tests.support.servers import Redis

pytestmark = pytest.mark.slow


def test_deploy(open_page, postgres, hook, tmp_path):
    port = free_port()
    with Redis(tmp_path) as redis:
        replacing = {r"postgres://\S+": postgres.create_database(), r"redis://\S+": redis.url}
        env = environment(PORT=port, DISPATCHER_ALLOWED_NETWORKS="127.0.0.0/8")
        reader = open_page("guides/deploy.md", env, replacing | {":8000": f":{port}"})
        key = re.search(r"dsk_\S+", reader.run("keys create").output)[0]
        assert re.search(r"Workers\W+1\b", reader.run().output), reader.output
        customer = Customer(Api(f"http://127.0.0.1:{port}", key))
        secret, event = customer.endpoint(hook)["secret"], customer.emit()
        [sent] = hook.wait()
        assert Webhook(secret).verify(sent.body, sent.headers)["id"] == event["id"]


@pytest.mark.parametrize("page", ["guides/deploy-on-kubernetes.md", "guides/deploy-on-heroku.md"])
def test_commands_for_other_platforms_are_valid_and_their_own_part_runs(stack, page):
    """Neither Heroku nor a cluster is at hand."""
    assert blocks(page, "python") == []
    script = "".join(code for _, code in blocks(page, "sh"))
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    named = set(re.findall(r"DISPATCHER_\w+", script))
    assert set() < named <= {each.metadata["name"] for each in fields(Settings)}
    [ours] = re.findall(r" dispatcher (.*)", script)
    assert stack.cli(*ours.split(), check=True).stdout.startswith("dsk_")


def test_add_staff(reading, stack):
    reader = reading("guides/add-staff.md").run("staff add")
    ada = Visitor(stack)
    ada.sign_in("ada@example.com", reader.output.split()[-1])
    assert "Overview" in words(ada.get(""))
    reader.run()
    assert "ada@example.com" not in stack.cli("staff", "list").stdout


def test_set_up_single_sign_on(reading, stack):
    reader = reading("guides/set-up-single-sign-on.md").run()
    assert Settings.from_env(reader.env).oidc_roles == (("engineering", "admin"), ("helpdesk", "support"))
    assert requests.get(re.search(rf"{stack.url}\S+", reader.output)[0]).ok


def test_email_customers(reading, acme, tmp_path):
    with Mailbox(tmp_path) as mailbox:
        url, authority = (mailbox.settings[f"DISPATCHER_{name}"] for name in ("SMTP_URL", "CA_BUNDLE"))
        reading("guides/email-customers.md", {r"smtp\+\S+": url}, DISPATCHER_CA_BUNDLE=authority).run()
        assert mailbox.wait("you@example.com")[0]["From"] == "Shop <webhooks@example.com>"
    assert acme.api.get("/v1/customers/acme")["alert_emails"] == ["ops@acme.example"]


def test_monitor(reading, acme, hook):
    reader = reading("guides/monitor.md")
    assert "dispatcher_workers 1" in reader.run("/metrics").output
    assert "1 worker is running." in reader.run("doctor").output
    reader.run()
    acme.endpoint(hook)
    acme.delivery(acme.emit(), status="succeeded")


def test_protect_stored_data(reading, acme):
    reader = reading("guides/protect-stored-data.md").run("put_customer")
    assert acme.api.get("/v1/customers/acme")["payload_retention_days"] == 7
    reader.run()
    acme.api.get("/v1/customers/acme", expect=404)


def test_upgrade(reading, stack):
    reading("guides/upgrade.md").run()
    stack.api.get("/readyz")
