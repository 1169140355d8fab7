"""`dispatcher doctor` as a whole: its output, its exit code, and that it only reads."""

import json
import signal
from contextlib import ExitStack

import pytest

from dispatcher.engine.access import SYSTEM
from dispatcher.operations.accounts import staff
from dispatcher.operations.doctor import checks
from dispatcher.operations.doctor.findings import ok
from tests.integration import ONE_DATABASE
from tests.support.processes import environment, free_port, run_cli
from tests.support.servers import Postgres
from tests.support.stack import SECRET_KEY, Stack
from tests.support.waiting import wait_for


def findings(ran):
    return [json.loads(line) for line in ran.stdout.splitlines()]


def checks_with(status, ran):
    return [each["check"] for each in findings(ran) if each["status"] == status]


@pytest.mark.slow
def test_a_sound_installation_has_no_problem_and_a_warning_fails_only_when_strict(backend, tmp_path):
    with ExitStack() as running:
        url = f"sqlite:///{tmp_path}/a.db" if backend == "sqlite" else running.enter_context(Postgres()).url()
        stack = running.enter_context(Stack(url, tmp_path))
        staff.add(stack.services, SYSTEM, "ada@example.com", "admin", staff.new_password())
        wait_for(lambda: stack.services.queues.redis_status().workers)

        ran = stack.cli("doctor", "--json", check=True)
        assert checks_with("warning", ran) == ["public url"]
        assert checks_with("skipped", ran) == ["mail", "single sign-on"]
        expected = {each.name for each in checks.CHECKS if backend != "sqlite" or not each.only_on_postgres}
        assert {each["check"] for each in findings(ran)} == expected

        ran = stack.cli("doctor", "--strict")
        assert (ran.returncode, ran.stderr) == (1, "")
        assert "1 worker is running." in ran.stdout
        assert "Set it to the https:// address" in ran.stdout
        assert ran.stdout.endswith("\n0 problems and 1 warning.\n")


@pytest.mark.slow
def test_with_every_server_down_it_names_each_and_prints_no_secret(tmp_path):
    closed = f"127.0.0.1:{free_port()}"
    env = environment(
        DATABASE_URL=f"postgres://user:hush-1@{closed}/webhooks",
        REDIS_URL=f"redis://:hush-2@{closed}",
        DISPATCHER_SECRET_KEY="hush-3" * 6,
        DISPATCHER_PUBLIC_URL=f"https://user:hush-4@{closed}",
        DISPATCHER_SMTP_URL=f"smtps://user:hush-5@{closed}",
        DISPATCHER_MAIL_FROM="hooks@shop.example",
        DISPATCHER_OIDC_ISSUER=f"https://{closed}",
        DISPATCHER_OIDC_CLIENT_ID="console",
        DISPATCHER_OIDC_CLIENT_SECRET="hush-6",
        DISPATCHER_OIDC_ROLES="eng=admin",
    )
    ran = run_cli("doctor", "--json", env=env, cwd=tmp_path)
    assert (ran.returncode, ran.stderr) == (1, "")
    assert checks_with("problem", ran) == ["database", "redis", "public url", "mail", "single sign-on"]
    assert checks_with("ok", ran) == ["release"]
    assert all(each["remedy"] and each["cause"] for each in findings(ran) if each["status"] == "problem")
    assert "hush" not in ran.stdout


@pytest.mark.slow
def test_it_creates_no_file_and_no_key_in_redis(redis, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    env = environment(DATABASE_URL=f"sqlite:///{folder}/a.db", REDIS_URL=redis.url)
    ran = run_cli("doctor", env=env, cwd=folder)
    assert (ran.returncode, "a.db does not exist" in ran.stdout) == (1, True)
    assert list(folder.iterdir()) == []
    assert redis.client.info("persistence")["rdb_changes_since_last_save"] == 0


@pytest.mark.slow
def test_a_look_up_that_hangs_stops_neither_the_later_checks_nor_the_exit(redis, tmp_path):
    (tmp_path / "hosts.json").write_text('{"hooks.example": "never"}')
    env = environment(
        DATABASE_URL=f"sqlite:///{tmp_path}/a.db",
        REDIS_URL=redis.url,
        DISPATCHER_SECRET_KEY=SECRET_KEY,
        DISPATCHER_PUBLIC_URL="https://hooks.example",
        TEST_HOSTS=tmp_path / "hosts.json",
    )
    ran = run_cli("doctor", "--json", env=env, cwd=tmp_path)
    found = {each["check"]: each["summary"] for each in findings(ran)}
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "did not finish within" in found["public url"]
    assert "is not set" in found["mail"]


def test_a_bug_in_one_check_keeps_its_earlier_findings_and_quotes_nothing(examine, monkeypatch):
    def faulty(_services):
        yield ok("So far, so good.")
        raise ValueError("hush")

    monkeypatch.setattr(checks, "CHECKS", [checks.Check("faulty", faulty), *checks.CHECKS])
    report = examine()
    report.says("faulty", "ok", "So far")
    report.says("faulty", "problem", "ValueError")
    report.passes("redis")
    assert "hush" not in repr(report)


@ONE_DATABASE
@pytest.mark.slow
def test_workers_that_are_missing_stalled_or_of_another_release(start_stack, examine):
    stack = start_stack(workers=0)
    examine(REDIS_URL=stack.redis.url).says("workers", "problem", "No worker", "dispatcher worker")
    [worker] = stack.add_workers()
    [key] = wait_for(lambda: stack.redis.client.keys("rq:worker:*"))
    examine(REDIS_URL=stack.redis.url).passes("workers", "release")

    worker.send(signal.SIGSTOP)  # Or its next heartbeat would put its record right.
    stack.redis.client.persist(key)
    stack.redis.client.hset(key, mapping={"release": "9.9", "stalled": 1})
    report = examine(REDIS_URL=stack.redis.url)
    report.says("release", "warning", "1 worker runs another release, such as 9.9")
    report.says("workers", "problem", "1 worker makes no progress")
    stack.redis.client.hdel(key, "release")
    examine(REDIS_URL=stack.redis.url).says("release", "warning", "an earlier one")
    stack.redis.client.delete(key)  # As when it expires, which leaves its name in the registry.
    examine(REDIS_URL=stack.redis.url).says("workers", "problem", "No worker")
