import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import Api, Customer
from tests.support.waiting import wait_for
from tests.svix.live_account import LiveAccount

SINCE = {"since": "2020-01-01T00:00:00Z"}


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


class App(Api):
    """One application, with paths that are relative to it. `native` is the same in our own API."""

    def __init__(self, stack, **fields):
        self.uid = f"uid-{uuid.uuid4().hex[:12]}"
        self.account = Api(f"{stack.url}/api/v1", stack.api.key)
        self.id = self.account.post("/app", {"name": "Acme", "uid": self.uid, **fields})["id"]
        super().__init__(f"{self.account.url}/app/{self.uid}", stack.api.key)
        self.native = Customer(stack.api)
        self.native.id = self.uid

    def endpoint(self, hook, **fields):
        return self.post("/endpoint", {"url": hook.url, **fields})

    def send(self, headers=None, expect=202, **fields):
        return self.post(
            "/msg",
            {"eventType": "invoice.paid", "payload": {"n": 1}, **fields},
            headers=headers,
            expect=expect,
        )

    def once_listed(self, path, count=1, **query):
        return wait_for(lambda: len(found := self.get(path, **query)["data"]) >= count and found)


@pytest.fixture
def app(stack):
    return App(stack)


@pytest.fixture
def account(app):
    return app.account


@pytest.fixture
def live():
    with LiveAccount() as server:
        yield server


@pytest.fixture
def target(start_stack):
    """An empty installation to import into, with no worker and no transformations."""
    stack = start_stack(workers=0)
    stack.svix = Api(f"{stack.url}/api/v1", stack.api.key)
    return stack
