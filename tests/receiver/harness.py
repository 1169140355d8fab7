"""The receiver under test: inside a Flask app, or as `dispatcher receive`."""

import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import flask
import requests
from prometheus_client.parser import text_string_to_metric_families

from dispatcher.common.settings import Settings
from dispatcher.receiver import Receiver, Source
from dispatcher.receiver.inbox import Inbox, Selection
from dispatcher.receiver.storage import InboxDatabase
from tests.receiver import providers
from tests.receiver.providers import OTHER_SECRET, SECRET
from tests.support.processes import DISPATCHER, ROOT, Process, environment, free_port

KEY = "the-key-of-the-inbox"
TENANTS = {"acme": SECRET, "globex": OTHER_SECRET}
QUICK_RETRIES = {"DISPATCHER_RETRY_BASE": "0.001", "DISPATCHER_RETRY_ATTEMPTS": "3"}


def metric(text, name, **labels):
    """The sum of the samples that have these labels."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    named = [each for each in samples if each.name == f"dispatcher_receiver_{name}"]
    return sum(each.value for each in named if labels.items() <= each.labels.items())


class Stored:
    """A view of a receiver's database, with a table for handlers' effects."""

    def __init__(self, url):
        self.database_url = url
        self.database = InboxDatabase(url, Settings())
        self.inbox = Inbox(self.database)
        self.execute("CREATE TABLE IF NOT EXISTS effects (event_id text)")

    def execute(self, statement):
        with self.database.write() as connection:
            connection.exec_driver_sql(statement)

    def effects(self):
        with self.database.read() as connection:
            return sorted(connection.exec_driver_sql("SELECT event_id FROM effects").scalars())

    def entries(self, **filters):
        return self.inbox.entries(Selection(**filters), 10_000)

    def status(self, event_id):
        return self.inbox.get(event_id).status


class Harness(Stored):
    def __init__(self, url, monkeypatch):
        super().__init__(url)
        self.monkeypatch = monkeypatch
        self.receivers = []
        self.rebuild(**QUICK_RETRIES)

    def rebuild(self, *sources, **settings):
        for name, value in settings.items():
            self.monkeypatch.setenv(name, str(value))
        names = ["standard", "svix", "stripe", "github", "shopify", "twilio", "slack"]
        usual = [Source(name, name, [SECRET]) for name in names]
        self.receiver = Receiver(
            sources or [*usual, Source("shared", "standard", TENANTS.get)], database_url=self.database_url
        )
        self.receivers.append(self.receiver)
        self.app = flask.Flask(__name__)
        self.app.register_blueprint(self.receiver.blueprint())
        self.client = self.app.test_client()

    def post(self, sent, path=None):
        url = f"/webhooks/{path or sent.scheme}?{urlsplit(sent.url).query}"
        return self.app.test_client().post(url, data=sent.body, headers=sent.headers)

    def send(self, event_id, event_type="invoice.paid", **data):
        response = self.post(providers.standard(providers.event_body(event_type, **data), event_id))
        assert response.status_code == 200

    def drain(self, router):
        self.receiver.process(router, burst=True)

    @contextmanager
    def processing(self, router, count=1):
        stop = threading.Event()
        options = {
            "target": self.receiver.process,
            "args": [router],
            "kwargs": {"stop": stop},
            "daemon": True,
        }
        threads = [threading.Thread(**options) for _ in range(count)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(30)

    def metric(self, name, **labels):
        return metric(self.receiver.metrics().decode(), name, **labels)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for receiver in self.receivers:
            receiver.close()
        self.database.close()


class Served(Stored):
    def __init__(self, folder, arguments, settings):
        folder.mkdir()
        super().__init__(settings.get("DATABASE_URL") or f"sqlite:///{folder}/inbox.db")
        self.port = settings.get("PORT") or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {"DISPATCHER_SOURCE_OURS_SECRETS": SECRET, "DISPATCHER_API_KEY": KEY, **QUICK_RETRIES}
        self.env = environment(**{**defaults, "PORT": self.port, "DISPATCHER_DATA_DIR": folder, **settings})
        command = [*DISPATCHER, "receive", "--source", "ours:standard", *arguments]
        self.process = Process(command, folder / "log", env=self.env, cwd=ROOT)

    def wait_until_ready(self):
        # Not the port alone: the command first tries it for a moment, before its server listens.
        self.process.wait_until(lambda: "Receiving at" in self.process.output)
        assert self.get("/readyz").status_code == 200

    def get(self, path, key=KEY):
        return requests.get(self.url + path, headers={"Authorization": f"Bearer {key}"}, timeout=30)

    def post(self, sent, path="ours"):
        return requests.post(f"{self.url}/webhooks/{path}", sent.body, headers=sent.headers, timeout=30)

    send = Harness.send

    def metric(self, name, **labels):
        return metric(self.get("/metrics").text, name, **labels)

    def close(self):
        self.process.kill()
        self.database.close()
