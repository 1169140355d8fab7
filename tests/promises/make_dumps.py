"""Makes the files in dumps/ by running released commits' own code. No test runs this.

    python -m tests.promises.make_dumps NAME

It needs git history, Redis and PostgreSQL. Never make a committed dump again: add one for a new release.
Each dump is SQL, beside a JSON file of the keys, links and API responses that the release gave out.
Its clock is set two years back, so a test that depends on a dump's age fails now and not later.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import requests
from standardwebhooks import Webhook

from dispatcher.common import clock
from tests.extras.test_certificate_chains import chain, tls
from tests.pages.visitors import PASSWORD, Visitor, hidden_fields
from tests.promises.old_data import ERASED_WORD, FOLDER, SOURCE_SECRET, TOKEN, WORD
from tests.support.api import Api, Customer
from tests.support.mailbox import Mailbox
from tests.support.processes import ROOT, Process, environment, free_port, is_listening
from tests.support.servers import Postgres, Redis
from tests.support.sink import Answer, Sink
from tests.support.stack import ADMIN_KEY, FAST_RETRIES, installation
from tests.support.waiting import wait_for
from tests.svix import live_account

SET_BACK = """
import time
seconds, real_ns = 730 * 86400, time.time_ns
time.time_ns = lambda: real_ns() - seconds * 10**9
time.time = lambda: time.time_ns() / 1e9
"""
SET_OUR_CLOCK_BACK = """
try:
    from dispatcher.base import clock
except ImportError:
    from dispatcher import clock
clock.now = lambda: clock.from_microseconds(time.time_ns() // 1000)
"""
COMMAND = "from dispatcher.cli import main; main()"
OFFLINE = ROOT / "tests" / "support" / "offline" / "sitecustomize.py"
# It masks the endpoints' URLs, and stops before the audit log and the attempts.
START_MASKING = """
from dispatcher.base.settings import Settings
from dispatcher.operations import old_rows
from dispatcher.services import Services
services = Services(Settings.from_env())
services.database.in_chunks(lambda connection: old_rows.rewrite_some(services.vault, connection), 2)
"""
THROWS = "function handler(w) { throw new Error(w.payload.data.word) }"
COPIES = (
    "function handler(w) { const {word} = w.payload.data; w.url += '/' + word; w.headers = {word}; return w }"
)


class Release:
    """A commit's code, and the settings of an installation."""

    def __init__(self, commit, folder, settings):
        self.folder = folder / commit
        # The name of whoever runs a command goes into the audit log.
        self.settings = settings | {"PYTHONPATH": self.folder, "LOGNAME": "ada"}
        self.folder.mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=self.folder, check=True)
        for name in ("web", "migrations") if commit == "07e404e" else ():
            (self.folder / name).rename(self.folder / "dispatcher" / name)
        (self.folder / OFFLINE.name).write_text(OFFLINE.read_text() + SET_BACK + SET_OUR_CLOCK_BACK)

    def run(self, *arguments, code=COMMAND, input=None, **settings):
        command = [sys.executable, "-c", code, *arguments]
        env = environment(**self.settings | settings)
        ran = subprocess.run(command, cwd=self.folder, env=env, input=input, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    @contextmanager
    def running(self, *arguments, **settings):
        command = [sys.executable, "-c", COMMAND, *arguments]
        env, log = environment(**self.settings | settings), self.folder / f"{arguments[0]}.log"
        with Process(command, log, env=env, cwd=self.folder) as process:
            process.wait_until(lambda: arguments[0] == "worker" or is_listening(int(env["PORT"])))
            yield
            assert process.stop() == 0


def customer_named(api, name):
    customer = Customer(api)
    customer.id = name
    return customer


def use_everything(release, api, sink):
    """With the release's own client."""
    urls = sink.hook().url, sink.hook(400).url, sink.hook().url
    program = (Path(__file__).parent / "product.py").read_text()
    given = {"DISPATCHER_URL": api.url, "DISPATCHER_CLIENT_KEY": api.key}
    link, secret = release.run(*urls, code=program, **given).split()
    key = re.search(r"dsk_\w+", release.run("keys", "create", "old", "--scope=admin"))[0]
    release.run("staff", "add", "ada@example.com", "--role=admin", "--password-stdin", input=PASSWORD)
    (ada := Visitor(api)).sign_in("ada@example.com")
    return {"link": link.removeprefix(api.url), "secret": secret, "key": key, "cookies": cookies_of(ada)}


def cookies_of(visitor):
    return {each.name: each.value for each in visitor.session.cookies}


def receive(release):
    port, now = free_port(), datetime.fromtimestamp(int(time.time()), UTC)
    body = '{"type": "a", "data": {}}'
    headers = {
        "content-type": "application/json",
        "webhook-id": "inbound",
        "webhook-timestamp": f"{now.timestamp():.0f}",
        "webhook-signature": Webhook(SOURCE_SECRET).sign("inbound", now, body),
    }
    source = {"PORT": port, "DISPATCHER_SOURCE_OURS_SECRETS": SOURCE_SECRET}
    with release.running("receive", "--source", "ours:standard", **source):
        Api(f"http://127.0.0.1:{port}", "").post("/webhooks/ours", data=body, headers=headers)
    release.run("inbox", "pause")


def change_format(api, sink):
    """One delivery with an attempt in each format. Returns the bodies that were sent."""
    customer, hook = customer_named(api, "formats"), sink.hook(400)
    endpoint = customer.endpoint(hook)
    delivery = customer.delivery(customer.emit(), status="failed")
    for body_format in ("raw", "envelope"):
        customer.change(endpoint, body_format=body_format)
        api.post(f"/v1/deliveries/{delivery['id']}/resend")
        customer.settle()
    return {each.headers["webhook-attempt-id"]: each.body.decode() for each in hook.wait(3)}


def store_secrets(api, sink, *, has_transformations):
    """What a release stored in the clear: tokens in URLs, and quotes from payloads."""
    customer = customer_named(api, "private")

    def redirect(request):
        return Answer(302, headers={"location": f"/for/{request.json['data']['word']}"})

    echoes = sink.hook(lambda request: Answer(404, request.target.encode()))
    made = {
        "secret": customer.endpoint(f"{echoes.url}/{TOKEN}?code={TOKEN}"),
        "gone": customer.endpoint(f"{sink.hook(410).url}/{TOKEN}2"),
        "redirects": customer.endpoint(sink.hook(redirect)),
    }
    codes = {"throws": THROWS, "copies": COPIES, "unchanged": "function handler(w) { return w }"}
    for name, code in codes.items() if has_transformations else ():
        made[name] = customer.endpoint(sink.hook(), transformation={"code": code})
    made["kept"], made["erased"] = (customer.emit(data={"word": each}) for each in (WORD, ERASED_WORD))
    customer.settle()
    api.delete(f"/v1/events/{made['erased']['id']}/data")
    api.delete(f"/v1/endpoints/{made['gone']['id']}")
    if has_transformations:
        customer.change(made["unchanged"], url=sink.hook(host="localhost").url)
    return made


def subscribe(api, sink):
    customer = customer_named(api, "polling")
    made = {
        "filtered": customer.endpoint(None, kind="poll", filter=[{"path": "$.lines[0]", "value": "a"}]),
        "narrowed": customer.endpoint(None, kind="poll", event_types=["slow.*"]),
        "wanted": customer.emit("slow.wanted", channels=["a"]),
        "unwanted": customer.emit("slow.unwanted", channels=["b"]),
    }
    customer.change(made["narrowed"], channels=["a"])
    customer, hook = customer_named(api, "batches"), sink.hook()
    customer.endpoint(hook, batch={"max_events": 3, "max_wait": 3600})
    customer.emit_many(3)
    customer.settle()
    return made | {"batch": hook.requests[0].json}


def grant_access(api, sink, mailbox):
    """Links, tokens and unsubscribes, from before their makers were stored."""
    customer, portal, ada = customer_named(api, "access"), Visitor(api), Visitor(api)
    key = api.post("/v1/keys", {"name": "portal", "scope": "portal"})

    def link(token, customer_id):
        made = Api(api.url, token).post(f"/v1/customers/{customer_id}/portal-links")
        return made["url"].removeprefix(api.url)

    portal.open(by_key := link(key["key"], customer.id))
    polled = customer.endpoint(None, kind="poll")["id"]
    path = f"endpoints/{polled}/consume"
    token = re.search(r"dpt_\w+", portal.post(path, **hidden_fields(portal.get(path), "token")).text)[0]
    ada.sign_in("ada@example.com")
    invited = ada.post("members", email="bob@example.com", role="admin")

    api.call("PUT", "/v1/customers/access", {"alert_emails": ["ann.lee@gmail.com", "back@acme.example"]})
    customer.endpoint(sink.hook(410))
    customer.emit()
    wait_for(lambda: len(api.every("/v1/audit-log", action="letter.sent")) == 2)
    for email in mailbox.letters:
        assert requests.post(email["List-Unsubscribe"].strip("<>"), timeout=30).ok
    api.call("PUT", "/v1/customers/access", {"alert_emails": ["back@acme.example"]})
    return {
        "key": key["id"],
        "by_key": by_key,
        "unrelated": link(api.key, customer.id),
        "to_system": link(key["key"], "_system"),
        "polled": polled,
        "token": token,
        "invitation": re.search(r"/staff/sign-in/link\?token=\w+", invited.text)[0],
    }


def store_chain(api):
    """Its intermediate expires long before its own certificate, which the release overlooked."""
    client, intermediate, _ = chain(client_days=36500, intermediate_days=30)
    given = tls(client, client, intermediate)
    endpoint = customer_named(api, "chain").endpoint("https://hooks.loopback.test/", tls=given)
    return {"id": endpoint["id"], "ends": intermediate.ends.isoformat().replace("+00:00", "Z")}


def import_from_svix(release, api, sink):
    """Then changes some of it here. Returns what the account held."""
    with live_account.LiveAccount() as live:
        for name in ("edited", "followed", "erased"):
            live.lists["/event-type"].append({"name": name, "description": "Old"})
            app = live.app(uid=name, createdAt="2020-01-01T00:00:00Z")
            live.endpoint(app, sink.hook().url, uid="main", description="Old")
        release.run("import", "svix", "--url", live.url, SVIX_AUTH_TOKEN=live.token)
        api.patch("/api/v1/app/edited", {"name": "Here"})
        api.patch("/api/v1/app/edited/endpoint/main", {"description": "Here"})
        api.patch("/api/v1/event-type/edited", {"description": "Here"})
        api.delete("/v1/event-types/erased")
        api.delete("/v1/customers/erased")
        wait_for(lambda: not api.get("/v1/cleanups")["data"])
        return {"lists": live.lists, "documents": live.documents}


def begin_recovery(api, sink):
    """No worker runs, so it stops after its first chunk."""
    customer = customer_named(api, "recovering")
    customer.emit_many(60)
    wanted = {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]}
    begun = api.post(f"/v1/endpoints/{customer.endpoint(sink.hook())['id']}/recover", wanted)
    assert 0 < begun["done"] < 60
    return begun["id"]


def responses(api):
    """By path."""
    paths = [f"/v1/event-types/{each['name']}" for each in api.every("/v1/event-types")]
    for customer in ("acme", "later", "formats", "private"):
        paths.append(f"/v1/customers/{customer}")
        for name in ("endpoints", "events", "deliveries"):
            paths += [f"/v1/{name}/{each['id']}" for each in api.every(f"/v1/{name}", customer=customer)]
    return {path: api.get(path) for path in paths}


def fill(name, database_url, folder):
    commit = "07e404e" if name == "07e404e" else "1f23e8f"
    with ExitStack() as started:
        redis, sink = started.enter_context(Redis(folder)), started.enter_context(Sink())
        mailbox, port = started.enter_context(Mailbox(folder)), free_port()
        settings = installation(database_url, redis) | FAST_RETRIES | mailbox.settings
        settings |= {"PORT": port, "DISPATCHER_TRANSFORMATIONS": 1, "DISPATCHER_MAIL_INTERVAL": 18}
        settings["DISPATCHER_ENCRYPT_PAYLOADS"] = int(name == "1f23e8f")
        release, api = Release(commit, folder, settings), Api(f"http://127.0.0.1:{port}", ADMIN_KEY)
        release.run("migrate")
        with release.running("web"):
            with release.running("worker"):
                facts = use_everything(release, api, sink) | {"bodies": change_format(api, sink)}
                facts["private"] = store_secrets(api, sink, has_transformations=commit != "07e404e")
                if commit != "07e404e":
                    facts["polling"] = subscribe(api, sink)
                if name == "1f23e8f":
                    facts["access"] = grant_access(api, sink, mailbox)
                    facts["chain"] = store_chain(api)
                    facts["svix"] = import_from_svix(release, api, sink)
            facts |= {"recovery": begin_recovery(api, sink), "responses": responses(api)}
            facts["audit_log"] = [each["id"] for each in api.every("/v1/audit-log")]
        if name == "8012ed3":  # It has upgraded 1f23e8f's data halfway, encrypts from now on, and is paused.
            release = Release(name, folder, settings | {"DISPATCHER_ENCRYPT_PAYLOADS": 1})
            release.run("migrate", DISPATCHER_SECRET_KEY="")
            release.run(code=START_MASKING)
            with release.running("web"):
                event = customer_named(api, "newest").emit(data={"word": "quince"})
                facts["responses"][f"/v1/events/{event['id']}"] = api.get(f"/v1/events/{event['id']}")
            release.run("pause")
        receive(release)
    return facts | {"made_at": time.time()}


def save(path, text):
    assert str(ROOT) not in text
    assert tempfile.gettempdir() not in text
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def make(name, backend):
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as started:
        folder = Path(temporary)
        if backend == "sqlite":
            facts = fill(name, f"sqlite:///{folder}/old.db", folder)
            with closing(sqlite3.connect(folder / "old.db")) as connection:
                sql = "\n".join(connection.iterdump())
        else:
            url = started.enter_context(Postgres()).create_database()
            facts = fill(name, url, folder)
            dumped = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
            # Settings and psql's commands differ between versions of PostgreSQL.
            sql = re.sub(r"(?m)^(--|SET |\\(un)?restrict ).*\n", "", dumped)
    save(FOLDER / f"{name}-{backend}.sql.gz", sql)
    save(FOLDER / f"{name}-{backend}.json.gz", json.dumps(facts, indent=1))


if __name__ == "__main__":
    exec(SET_BACK, {})
    clock.now = lambda: clock.from_microseconds(time.time_ns() // 1000)
    for each in ("sqlite", "postgresql"):
        make(sys.argv[1], each)
