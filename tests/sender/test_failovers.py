"""A database or a Redis that answers but cannot do its job, and a worker that says so."""

import json
import re
import ssl
import subprocess
import sys

import pytest
import requests

from tests.pages.visitors import staff_visitor, words
from tests.support.faults import Address, damage_row, damaged_table, replica_of
from tests.support.processes import ROOT, environment, free_port, run_cli
from tests.support.servers import Postgres, Redis
from tests.support.sink import Sink
from tests.support.stack import Stack
from tests.support.waiting import wait_for


@pytest.fixture
def lite(tmp_path):
    """Starts a dispatcher on SQLite, for what does not depend on the database."""
    return lambda **options: Stack(f"sqlite:///{tmp_path}/test.db", tmp_path, **options)


def probe(port, path="/readyz"):
    return requests.get(f"http://127.0.0.1:{port}{path}", timeout=30)


def metrics(stack):
    lines = stack.api.request("GET", "/metrics").text.splitlines()
    return {
        name.removeprefix("dispatcher_"): float(value)
        for name, value in (each.rsplit(" ", 1) for each in lines if each[0] != "#")
    }


@pytest.mark.slow
def test_a_damaged_row_is_reported_and_left_and_holds_up_no_other(start_stack, sink):
    stack = start_stack(workers=0)
    customer, hook = stack.customer(), sink.hook()
    endpoint, (first, *others) = customer.endpoint(hook), customer.emit_many(10)
    damaged = customer.delivery(first)
    damage_row(stack.services.database, damaged["id"])
    stack.add_workers()
    for event in [*others, customer.emit()]:
        customer.delivery(event, status="succeeded")
    assert [line["delivery_id"] for line in wait_for(lambda: stack.logged("delivery_fault"))] == [
        damaged["id"]
    ]
    wait_for(lambda: metrics(stack)["faults_total"] == 1)
    assert not stack.logged("database_unavailable")

    customer.change(endpoint, status="paused")
    customer.emit_many(4)
    customer.change(endpoint, status="disabled")
    assert [each["status"] for each in customer.deliveries()] == ["skipped"] * 4 + ["succeeded"] * 10 + [
        "pending"
    ]
    assert first["id"] not in hook.event_ids


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_a_row_that_is_damaged_in_flight_keeps_its_result_until_it_is_repaired(start_stack, sink):
    stack = start_stack()
    customer, hook = stack.customer(), sink.hook().hold()
    customer.endpoint(hook)
    event, other = customer.emit_many(2)
    hook.wait(2)
    damage_row(stack.services.database, customer.delivery(event)["id"])
    hook.release()
    customer.delivery(other, status="succeeded")
    wait_for(lambda: re.search("dispatcher_faults_total [1-9]", stack.api.request("GET", "/metrics").text))
    assert {each["delivery_id"] for each in stack.logged("delivery_fault")} == {
        customer.delivery(event)["id"]
    }
    with stack.services.database.write() as connection:
        connection.exec_driver_sql("DROP FUNCTION damaged CASCADE")
    assert (len(customer.delivery(event, status="succeeded")["attempts"]), len(hook.requests)) == (1, 2)


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    ("table", "operation", "step"), [("attempts", "INSERT", "record"), ("deliveries", "UPDATE", "load")]
)
@pytest.mark.slow
def test_a_damaged_table_is_an_outage_that_the_worker_reports(start_stack, sink, table, operation, step):
    stack = start_stack(DISPATCHER_LEASE=2, DISPATCHER_WORKER_PORT=(port := free_port()))
    customer, hook = stack.customer(), sink.hook()
    customer.endpoint(hook)
    with damaged_table(stack.services.database, table, operation):
        customer.emit_many(6)
        wait_for(lambda: step in probe(port).json().get("steps", ""))
    assert (
        [each["status"] for each in customer.settle()]
        == ["succeeded"] * len(hook.requests)
        == ["succeeded"] * 6
    )


@pytest.mark.slow
def test_work_resumes_after_postgresql_fails_over_and_the_probes_tell_meanwhile(tmp_path, sink):
    port = free_port()
    with Postgres() as primary, Address(primary.port) as address:
        url = primary.url().replace(str(primary.port), str(address.port))
        with Stack(url, tmp_path, DISPATCHER_WORKER_PORT=port, DISPATCHER_LEASE=2) as stack:
            customer, hook = stack.customer(), sink.hook().hold()
            customer.endpoint(hook)
            customer.emit_many(10)
            hook.wait(4)
            assert probe(port).ok
            with Postgres(standby_of=primary) as standby:
                with address.leading_to(standby.port):
                    wait_for(
                        lambda: stack.api.request("POST", "/v1/events", customer.event()).status_code == 503
                    )
                    hook.release()
                    stack.api.get("/readyz", expect=503)
                    wait_for(lambda: "record" in probe(port).json().get("steps", ""))
                    assert (probe(port).status_code, probe(port, "/healthz").status_code) == (503, 200)
                    wait_for(lambda: metrics(stack)["workers_stalled"] == 1)
                    assert metrics(stack)["database_writable"] == 0
                customer.emit()
                assert [each["status"] for each in customer.settle()] == ["succeeded"] * 11
                wait_for(lambda: probe(port).ok and stack.logged("worker_recovered"))


@pytest.mark.slow
def test_work_resumes_after_redis_switches_over_and_the_metrics_tell_meanwhile(lite, tmp_path, sink):
    with (
        Address() as address,
        lite(workers=0, REDIS_URL=f"redis://127.0.0.1:{address.port}", DISPATCHER_LEASE=1) as stack,
    ):
        address.target = stack.redis.port
        stack.add_workers()
        customer = stack.customer()
        customer.endpoint(sink.hook())
        with replica_of(stack.redis, tmp_path / "replica") as replica:
            with address.leading_to(replica.port):
                wait_for(lambda: "read only replica" in str(stack.logged("redis_unavailable")))
                event = customer.emit()
                wait_for(lambda: metrics(stack)["stalled_seconds_total"] > 0)
                assert metrics(stack).items() >= {"redis_up": 1, "redis_writable": 0, "redis_full": 0}.items()
            customer.delivery(event, status="succeeded")
            wait_for(lambda: metrics(stack)["workers"] == 1)


@pytest.mark.slow
def test_a_full_redis_is_named_by_the_metric_the_console_and_the_command(lite, sink):
    with lite() as stack:
        customer = stack.customer()
        customer.endpoint(sink.hook())
        stack.redis.client.config_set("maxmemory", 1)
        event = customer.emit()
        assert metrics(stack).items() >= {"redis_up": 1, "redis_writable": 0, "redis_full": 1}.items()
        overview = words(staff_visitor(stack, "viewer").get())
        assert ("Redis is out of memory" in overview, "Start one" in overview) == (True, False)
        assert json.loads(stack.cli("status", "--json").stdout)["redis_fault"] == "full"
        stack.redis.client.config_set("maxmemory", 0)
        customer.delivery(event, status="succeeded")


@pytest.fixture(scope="module")
def plain_certificate(tmp_path_factory):
    """A CA and a server's certificate as `openssl req -x509` makes them, without the optional extensions."""
    folder = tmp_path_factory.mktemp("openssl")
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, options in (("ca", []), ("server", signed)):
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new, *files, *options], cwd=folder, check=True, capture_output=True)
    return folder


# Python 3.13's defaults, whichever Python runs the tests.
STRICT_WORKER = """
from gevent import monkey; monkey.patch_all()
import ssl
lenient = ssl.create_default_context
def strict(*arguments, **options):
    context = lenient(*arguments, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
ssl.create_default_context = strict
import redis; print("redis-py", redis.__version__)
from dispatcher.cli import main
main(["worker"])
"""


@pytest.mark.parametrize("trust", ["ssl_cert_reqs=none", "ssl_ca_certs={}/ca.pem"])
@pytest.mark.slow
def test_a_plain_ca_works_with_the_oldest_redis_py_that_is_allowed(lite, plain_certificate, tmp_path, trust):
    folder, port = plain_certificate, free_port()
    keys = ["--tls-cert-file", folder / "server.pem", "--tls-key-file", folder / "server.key"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*keys[1::2])
    url = f"rediss://127.0.0.1:{port}?{trust.format(folder)}"
    with (
        Redis(folder, "--tls-port", port, *keys, "--tls-auth-clients", "no"),
        lite(workers=0, REDIS_URL=url, DISPATCHER_CA_BUNDLE=folder / "ca.pem") as stack,
        Sink(tls) as sink,
    ):
        paths = f"{ROOT}/.tools/oldest:{stack.env['PYTHONPATH']}"
        [worker] = stack.add_workers(command=[sys.executable, "-c", STRICT_WORKER], PYTHONPATH=paths)
        customer = stack.customer()
        customer.endpoint(sink.hook())
        customer.delivery(customer.emit(), status="succeeded")
        version = worker.output.split()[1].removesuffix(".0.0")
        assert f'"redis[hiredis]>={version},' in (ROOT / "pyproject.toml").read_text()


def test_a_ca_file_that_cannot_be_read_stops_the_start(tmp_path):
    env = environment(DATABASE_URL="sqlite:///x.db", REDIS_URL="rediss://127.0.0.1:1?ssl_ca_certs=none.pem")
    [line] = run_cli("web", env=env, cwd=tmp_path).stderr.splitlines()
    assert "REDIS_URL: has `ssl_ca_certs`, which is not a readable PEM file" in line
