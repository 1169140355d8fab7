"""The commands, run as a user runs them."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import rq
from rq.serializers import JSONSerializer
from standardwebhooks import Webhook

from dispatcher.common.settings import DEFAULT_PROCESSES
from tests.support.api import Api, Customer
from tests.support.processes import (
    DISPATCHER,
    ROOT,
    Process,
    environment,
    free_port,
    is_listening,
    is_running,
    run_cli,
)
from tests.support.servers import Redis
from tests.support.stack import ADMIN_KEY, SECRET_KEY
from tests.support.waiting import wait_for

PROGRAMS = Path(sys.executable).parent


@pytest.mark.slow
def test_serve_runs_unconfigured_heals_itself_and_leaves_nothing_behind(tmp_path, sink):
    folder = tmp_path / ("a folder's name, too long for a socket %20." * 2)
    folder.mkdir()
    port = free_port()
    env = environment(PORT=port, DISPATCHER_ALLOWED_NETWORKS="127.0.0.1")
    with Process([*DISPATCHER, "serve"], tmp_path / "log", env=env, cwd=folder) as serve:
        curl = shlex.split(serve.wait_until(lambda: re.search(r"curl .*\n", serve.output))[0])
        api = Api(f"http://127.0.0.1:{port}", (folder / "dispatcher-data/admin-key").read_text().strip())
        hook = sink.hook()
        api.post("/v1/endpoints", {"customer": "acme", "url": hook.url})
        api.post("/v1/events", data=curl[-1])
        assert curl[1] == f"{api.url}/v1/events"
        assert hook.wait()[0].json["data"] == {"amount": 4200}
        status = json.loads(run_cli("status", "--json", env=env, cwd=folder).stdout)
        assert status["workers"] == DEFAULT_PROCESSES
        assert "Another dispatcher" in run_cli("serve", env=env, cwd=folder).stderr

        first_family = serve.family()
        for child in psutil.Process(serve.popen.pid).children():
            child.kill()
        wait_for(lambda: not any(map(is_running, first_family[1:])))
        emitted = run_cli("emit", "acme", "a.b", "[1.10]", env=env, cwd=folder)
        assert hook.wait(2)[1].event_id == json.loads(emitted.stdout)["id"]
        assert hook.requests[1].body.endswith(b'"data":[1.10]}')
        wait_for(lambda: is_listening(port))
        family = serve.family()
        assert serve.stop(signal.SIGINT) == 0
        assert not any(map(is_running, family))

        serve.start()
        serve.wait_until(lambda: "Your API keys still work" in serve.output)
        assert len(api.every("/v1/deliveries", status="succeeded")) == 2
        family = serve.family()
        serve.stop(signal.SIGKILL if sys.platform == "linux" else signal.SIGTERM)
        wait_for(lambda: not any(map(is_running, family)))


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        ("serve", {"PATH": "/nowhere"}, "apt install redis-server"),
        ("serve", {"DISPATCHER_RETRY_BASE": "soon"}, "DISPATCHER_RETRY_BASE: must be a number"),
        ("serve", {"DISPATCHER_ALLOWED_NETWORKS": "10.0.0.0/33"}, "DISPATCHER_ALLOWED_NETWORKS"),
        ("serve", {"DISPATCHER_SECRET_KEY": "short"}, "DISPATCHER_SECRET_KEY"),
        ("migrate", {}, "DATABASE_URL: is not set"),
        ("migrate", {"DATABASE_URL": "mysql://ann:hunter2@db/x"}, "DATABASE_URL: must look like"),
        ("web", {}, "DATABASE_URL: is not set"),
        ("worker", {"DATABASE_URL": "sqlite:///x.db"}, "REDIS_URL: is not set"),
        ("worker", {"DATABASE_URL": "sqlite:///x.db", "REDIS_URL": "unix:///none"}, "dispatcher migrate"),
        ("status", {}, "Run `dispatcher serve` first"),
    ],
)
def test_a_bad_start_says_why_in_one_line(tmp_path, command, settings, words):
    result = run_cli(command, env=environment(**settings), cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert words in line
    assert "hunter2" not in line


@pytest.mark.slow
def test_the_procfile_runs_under_honcho(postgres, tmp_path, sink):
    port, hook = free_port(), sink.hook()
    with Redis(tmp_path) as redis:
        env = environment(
            DATABASE_URL=postgres.create_database(),
            REDIS_URL=redis.url,
            DISPATCHER_HOST="127.0.0.1",
            DISPATCHER_SECRET_KEY=SECRET_KEY,
            DISPATCHER_API_KEY=ADMIN_KEY,
            DISPATCHER_ALLOWED_NETWORKS="127.0.0.0/8",
            PORT=port,
        )
        env["PATH"] = f"{PROGRAMS}:{env['PATH']}"
        shutil.copy(ROOT / "Procfile", tmp_path)
        honcho = [sys.executable, "-m", "honcho", "start"]
        subprocess.run([*honcho, "release"], env=env, cwd=tmp_path, check=True, capture_output=True)
        with Process([*honcho, "web", "worker"], tmp_path / "log", env=env, cwd=tmp_path) as running:
            try:
                running.wait_until(lambda: is_listening(port))
                customer = Customer(Api(f"http://127.0.0.1:{port}", ADMIN_KEY))
                customer.endpoint(hook)
                customer.delivery(customer.emit(), status="succeeded")
            finally:
                running.stop()


@pytest.mark.slow
def test_rq_sees_the_queues_the_jobs_and_the_workers(stack, customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, rate_limit=0.001)
    waiting = customer.delivery(customer.emit_many(2)[1])
    hook.wait()
    queue = rq.Queue(f"webhook-{endpoint['id']}", connection=stack.redis.client, serializer=JSONSerializer)
    [job] = wait_for(lambda: queue.jobs)
    assert (job.func_name, job.args, job.get_status()) == (
        "dispatcher.worker.deliver.deliver",
        [waiting["id"]],
        "queued",
    )
    info = subprocess.run(
        [PROGRAMS / "rq", "info", "--raw", "-u", stack.redis.url], capture_output=True, text=True
    )
    assert f"queue {queue.name} 1," in info.stdout
    assert len(re.findall(r"^worker webhook-", info.stdout, re.MULTILINE)) == 2


@pytest.mark.slow
def test_pause_holds_all_sending_and_status_shows_it(start_stack, sink):
    stack = start_stack()
    customer, hook = stack.customer(), sink.hook()
    customer.endpoint(hook)
    stack.cli("pause")
    customer.emit_many(3)
    status = json.loads(stack.cli("status", "--json").stdout)
    assert (status["backlog"]["count"], status["workers"], hook.requests) == (3, 1, [])
    assert status["sending_paused_at"]
    stack.cli("resume")
    customer.settle()
    assert re.search(r"Sending +on\n.*Pending +0\n", stack.cli("status").stdout, re.DOTALL)


@pytest.mark.slow
def test_the_secret_key_rotates_without_losing_a_secret(start_stack, sink):
    stack = start_stack(workers=0)
    customer, hook = stack.customer(), sink.hook()
    endpoint = customer.endpoint(hook, headers={"X-Key": "kept"})
    new_key = "another secret key that is also long enough"
    refused = run_cli("worker", env=stack.env | {"DISPATCHER_SECRET_KEY": new_key})
    assert "DISPATCHER_SECRET_KEY: does not open" in refused.stderr
    both = json.dumps([new_key, SECRET_KEY])
    run_cli("reencrypt", env=stack.env | {"DISPATCHER_SECRET_KEY": both}, check=True)
    stack.add_workers(DISPATCHER_SECRET_KEY=new_key)
    customer.emit()
    [request] = hook.wait()
    assert Webhook(endpoint["secret"]).verify(request.body, request.headers)
    assert request.headers["x-key"] == "kept"


def test_listen_stops_at_sigint_even_as_a_background_job(stack, customer, sink):
    """A script's background job starts with SIGINT ignored."""
    listen = [*DISPATCHER, "listen", "--customer", customer.id, "--forward", sink.hook().url]
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *listen]
    listening = stack.spawn(
        customer.id, command, DISPATCHER_URL=stack.url, DISPATCHER_CLIENT_KEY=stack.api.key
    )
    listening.wait_until(lambda: "whsec_" in listening.output)
    assert listening.stop(signal.SIGINT) == 0
    assert stack.api.every("/v1/endpoints", customer=customer.id) == []
