"""What one customer, or a stranger, can take of a web process."""

import re
import selectors
import signal
import socket
import sys
from contextlib import ExitStack
from itertools import cycle, islice
from unittest.mock import Mock

import pytest

from dispatcher.db import shares
from dispatcher.db.shares import GENERAL, Borrower, borrowing_as
from dispatcher.web.app import create_app
from tests.pages.visitors import Visitor, new_account, portal_link, words
from tests.support.api import Api
from tests.support.processes import free_port, is_listening
from tests.support.stack import ADMIN_KEY
from tests.support.waiting import wait_for

ON_POSTGRES = pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
ON_SQLITE = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
URL = "https://never-called.loopback.test/"
WITH_TIME_LIMIT = """
import sys
from gevent import monkey; monkey.patch_all()
from dispatcher.cli import main
from dispatcher.serving import server
server.STATEMENT_SECONDS = float(sys.argv[1])
main(sys.argv[2:])
"""
FLOODS = {
    "no key": ("/v1/keys", "Accept: */*"),
    "a wrong key": ("/v1/keys", "Authorization: Bearer dsk_wrong"),
    "a wrong cookie": ("/portal/a/", "Cookie: dispatcher_portal=dpl_wrong"),
    "a probe": ("/healthz", "Accept: */*"),
    "a customer's key": ("/v1/keys", "Authorization: Bearer {}"),
    "a customer's visit": ("/portal/a/", "Cookie: dispatcher_portal={}"),
}
_ENDLESS = {
    "sqlite": "(WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) AS n FROM up)",
    "postgresql": "(SELECT count(*) AS n FROM pg_sleep(1000))",
}


@pytest.fixture
def with_endless_charts(start_stack, backend):
    """Starts a dispatcher in which an endpoint's statistics never finish."""

    def start(time_limit):
        stack = start_stack(workers=0, command=[sys.executable, "-c", WITH_TIME_LIMIT, str(time_limit)])
        row = "CAST(n AS text) AS endpoint_id, n AS minute, n AS succeeded, n AS failed, n AS duration_ms"
        with stack.services.database.write() as connection:
            connection.exec_driver_sql("ALTER TABLE webhook_traffic RENAME TO put_aside")
            connection.exec_driver_sql(
                f"CREATE VIEW webhook_traffic AS SELECT {row} FROM {_ENDLESS[backend]} slow"
            )
        return stack

    return start


def ask(held, stack, path, key=None, form="Authorization: Bearer {}"):
    connection = held.enter_context(socket.create_connection(("127.0.0.1", stack.port), timeout=60))
    authorization = f"{form.format(key)}\r\n" if key else ""
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\n{authorization}\r\n".encode())
    return connection


def chart_of(stack, customer):
    return f"/v1/endpoints/{customer.endpoint(URL)['id']}/stats", stack.api_with("customer", customer.id).key


def running_charts(stack):
    asking = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    with stack.services.database.read() as connection:
        return connection.exec_driver_sql(asking).rowcount


@ON_POSTGRES
@pytest.mark.slow
def test_a_customers_slow_reads_take_one_connection_and_end_when_they_are_abandoned(with_endless_charts):
    stack = with_endless_charts(1000)
    big, small = stack.customer(), stack.customer()
    chart, own_key = chart_of(stack, big), stack.api_with("customer", small.id)
    with ExitStack() as held:
        for _ in range(30):
            ask(held, stack, *chart)
        wait_for(lambda: running_charts(stack))
        assert own_key.get("/v1/endpoints")["data"] == []
        assert len(stack.api.get("/v1/endpoints", customer=big.id)["data"]) == 1
        assert running_charts(stack) == 1
    wait_for(lambda: not running_charts(stack))
    Api(stack.url, chart[1]).get("/v1/endpoints")
    assert "request_fault" not in stack.web.output
    assert not re.search(r"dispatcher_shed_total.* [1-9]", stack.api.request("GET", "/metrics").text)


@pytest.mark.slow
def test_emits_and_probes_are_served_however_many_customers_read(with_endless_charts):
    stack = with_endless_charts(1000)
    charts = [chart_of(stack, stack.customer()) for _ in range(10)]
    small, product = stack.customer(), stack.api_with("emit")
    stack.api.post("/api/v1/app", {"name": "An application", "uid": small.id})
    with ExitStack() as held:
        waiting = [ask(held, stack, *each) for each in charts * 3]
        for number in range(10):
            product.post("/v1/events", small.event())
            product.post("/v1/events/batch", {"events": [small.event()]})
            message = {"eventType": "a", "payload": {}}
            product.post(f"/api/v1/app/{small.id}/msg", message, headers={"Idempotency-Key": str(number)})
            product.get("/readyz")
        with selectors.DefaultSelector() as selector:
            for each in waiting:
                selector.register(each, selectors.EVENT_READ)
            # Some gave way to other customers, or waited too long. The two oldest are still running.
            assert len(selector.select(0)) <= len(waiting) - 2
    assert len(stack.api.get("/v1/events")["data"]) == 30


@pytest.mark.slow
def test_a_read_that_reaches_the_time_limit_says_how_to_narrow_it(with_endless_charts):
    stack = with_endless_charts(1)
    customer = stack.customer()
    path, key = chart_of(stack, customer)
    problem = Api(stack.url, key).get(path, expect=503)
    assert (problem["code"], "Narrow it" in problem["detail"]) == ("query_timeout", True)
    visitor = Visitor(stack)
    visitor.open(portal_link(customer), None)
    assert "Narrow it" in words(visitor.get(f"/portal/{customer.id}/endpoints/{path.split('/')[3]}", 503))


@ON_SQLITE
@pytest.mark.slow
def test_a_customers_keys_and_visits_share_one_rate_limit_across_processes(start_stack):
    stack = start_stack(workers=0, DISPATCHER_CUSTOMER_RATE_LIMIT=0.01)
    second = stack.spawn("second", stack.web.command, PORT=(port := free_port()))
    second.wait_until(lambda: is_listening(port))
    customer, other = stack.customer(), stack.customer()
    polled = stack.api.post("/v1/endpoints", {"customer": customer.id, "kind": "poll"})["id"]
    key, link = stack.api_with("customer", customer.id), portal_link(customer)
    visitor, home = Visitor(stack), f"/portal/{customer.id}/"
    visitor.open(link)  # It loads two pages.
    elsewhere = Api(f"http://127.0.0.1:{port}", stack.api_with("customer", customer.id).key)
    svix = Api(stack.url, link.partition("token=")[2])
    requests = [
        lambda status: key.get("/v1/endpoints", expect=status),
        lambda status: elsewhere.get("/v1/endpoints", expect=status),
        lambda status: svix.get(f"/api/v1/app/{customer.id}/endpoint", expect=status),
        lambda status: visitor.get(home, status),
    ]
    for request in islice(cycle(requests), 98):
        request(200)
    problem, *_, page = [request(429) for request in requests]
    assert problem["code"] == "throttled"
    assert "Too many requests" in words(page)
    for response in (page, key.request("GET", "/v1/endpoints")):
        assert 1 < int(response.headers["Retry-After"]) <= 100

    key.post(f"/v1/endpoints/{polled}/poll", {"wait": 0})
    stack.api_with("customer", other.id).get("/v1/endpoints")
    stack.api.get("/v1/endpoints", customer=customer.id)
    staff = Visitor(stack)
    staff.sign_in(new_account(stack))
    staff.get(f"/staff/customers/{customer.id}/")
    stack.redis.stop()
    key.get("/v1/endpoints")


@ON_SQLITE
@pytest.mark.parametrize("cookie", ["dispatcher_portal", "dispatcher_staff"])
def test_a_session_is_looked_up_while_reads_hold_all_of_their_connections(stack, cookie):
    client = create_app(stack.services).test_client()
    client.set_cookie(cookie, "wrong")
    with ExitStack() as held:
        for owner in "abc":
            with borrowing_as(Borrower(GENERAL, owner)):
                held.enter_context(stack.services.database.read())
        response = client.get("/portal/a/" if "portal" in cookie else "/staff/")
    assert response.status_code == (401 if "portal" in cookie else 303)
    assert shares.current.get() is None  # Or the thread's next work would be held to this request's share.


def test_a_rate_limit_frees_up_and_leaves_nothing_in_redis(stack, customer):
    queues = stack.services.queues
    assert [bool(queues.count_request(customer.id, 0.01, 2)) for _ in range(3)] == [False, False, True]
    name = f"{customer.id} again"
    assert queues.count_request(name, 10, 1) == 0
    wait_for(lambda: queues.count_request(name, 10, 1) == 0)
    wait_for(lambda: not queues.redis.keys(f"*{name}"))


@ON_SQLITE
@pytest.mark.slow
@pytest.mark.parametrize("flood", FLOODS)
def test_a_request_does_not_wait_for_all_of_a_flood_that_came_before_it(start_stack, flood):
    stack = start_stack(workers=0, DISPATCHER_CUSTOMER_RATE_LIMIT=0.01)
    path, form = FLOODS[flood]
    own = portal_link(Mock(api=stack.api, id="a")).partition("token=")[2]
    key = stack.api_with("customer", "a").key if flood == "a customer's key" else own
    assert any(stack.services.queues.count_request("a", 0.01, 100) for _ in range(200))
    with ExitStack() as held, selectors.EpollSelector() as selector:  # It keeps the order of the responses.
        stack.web.send(signal.SIGSTOP)
        flooding = [ask(held, stack, path, key, form) for _ in range(300)]
        wanted = ask(held, stack, "/v1/keys", ADMIN_KEY)
        for each in (*flooding, wanted):
            selector.register(each, selectors.EVENT_READ)
        stack.web.send(signal.SIGCONT)
        for each in (*flooding, wanted):
            each.recv(1, socket.MSG_PEEK)
        order = [ready.fileobj for ready, _ in selector.select(0)]
    assert order.index(wanted) < 250
    assert "redis_unavailable" not in stack.web.output  # As when a flood takes all of its connections.
