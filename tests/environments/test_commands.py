"""Commands act in the environment that `--environment` names, and never in `live` by mistake."""

import json

import pytest
from click.testing import CliRunner

from dispatcher.cli import main
from dispatcher.contract import event_files
from dispatcher.contract.inputs import MAX_EVENT_BYTES
from tests.integration import ONE_DATABASE
from tests.support.api import Api, Customer
from tests.support.processes import DISPATCHER, run_cli
from tests.support.stack import SECRET_KEY

LISTEN = ["listen", "--customer", "acme", "--forward", "127.0.0.1:1"]
IN_AN_ENVIRONMENT = [
    ["emit", "acme", "invoice.paid"],
    ["emit", "--file", "-"],
    ["keys", "create", "--scope", "emit"],
    ["keys", "list"],
    ["keys", "revoke", "key_1"],
    ["status"],
    ["import", "svix", "--url", "http://127.0.0.1:1"],
    LISTEN,
]


@pytest.fixture
def twin(api, customer):
    return Customer(api.new_environment(), customer.id)


def as_json(ran):
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@pytest.mark.parametrize("command", [*IN_AN_ENVIRONMENT, ["outbox"]], ids=" ".join)
def test_an_empty_environment_is_an_error(command):
    ran = CliRunner().invoke(main, [*command, "--environment", ""])
    assert (ran.exit_code, "Invalid value for '--environment'" in ran.output) == (2, True)


@ONE_DATABASE
@pytest.mark.parametrize("command", IN_AN_ENVIRONMENT, ids=" ".join)
def test_an_unknown_environment_is_named_in_one_line(stack, command):
    settings = {"SVIX_AUTH_TOKEN": "t", "DISPATCHER_URL": stack.url, "DISPATCHER_CLIENT_KEY": stack.api.key}
    ran = run_cli(*command, "--environment", "typo", env=stack.env | settings)
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, "There is no environment `typo`" in line) == (1, True)


@pytest.mark.parametrize("command", ["pause", "resume", "reencrypt", "migrate", "staff list"])
def test_what_all_environments_share_takes_none(command):
    assert "No such option" in CliRunner().invoke(main, f"{command} --environment test").output


@pytest.mark.slow
def test_a_new_user_adds_an_environment_with_its_keys_and_deletes_it(start_stack):
    stack = start_stack(workers=0)
    stack.cli("keys", "create", "first", "--scope", "emit", check=True)
    assert "environment" not in (stack.cli("keys", "list").stdout + stack.cli("status").stdout).lower()

    assert "Alerts: off" in stack.cli("environments", "put", "test", "--retention-days", 7).stdout
    listed = as_json(stack.cli("environments", "list", "--json"))
    assert [(each["name"], each["retention_days"], each["alerts"]) for each in listed] == [
        ("live", None, True),
        ("test", 7, False),
    ]
    zapier = ["zapier", "--scope", "integration", "--customer", "acme", "--environment", "test"]
    in_test = Api(stack.url, stack.cli("keys", "create", *zapier, check=True).stdout.strip())
    in_test.post("/v1/endpoints", {"customer": "acme", "kind": "poll"})
    stack.cli("keys", "create", "all", "--scope", "admin", "--environment", "*", check=True)

    def keys(*options):
        return [
            (each["name"], each["environment"])
            for each in as_json(stack.cli("keys", "list", "--json", *options))
        ]

    assert keys() == [("all", "*"), ("zapier", "test"), ("first", "live")]
    assert keys("--environment", "test") == [("all", "*"), ("zapier", "test")]
    table = stack.cli("keys", "list").stdout
    assert ("environment" in table, "acme" in table, "~" in table) == (True, True, False)
    assert "0 active" in (status := stack.cli("status").stdout)
    assert "live; use --environment for test" in status
    assert "1 active" in stack.cli("status", "--environment", "test").stdout

    assert "cannot be deleted" in stack.cli("environments", "delete", "live").stderr
    for answer in ("", "n\n"):
        assert stack.cli("environments", "delete", "test", input=answer).returncode == 1
    in_test.get("/v1/endpoints")
    stack.cli("environments", "delete", "test", input="y\n", check=True)
    in_test.get("/v1/endpoints", expect=401)
    assert "no environment `test`" in stack.cli("environments", "delete", "test", "--yes").stderr


@ONE_DATABASE
def test_a_key_is_revoked_by_its_id_unless_another_environment_is_named(stack, twin):
    made = twin.api.post("/v1/keys", {"name": "leaked", "scope": "read"})
    assert "no such" in stack.cli("keys", "revoke", made["id"], "--environment", "live").stderr
    stack.cli("keys", "revoke", made["id"], check=True)
    Api(stack.url, made["key"]).get("/v1/events", expect=401)


def test_emit_gives_versions_and_prints_public_ids(stack, customer, twin, sink):
    hook, there = sink.hook(), ["--environment", twin.api.environment]
    twin.endpoint(hook, version="v2", body_format="raw")
    versions = ["--versions", '{"v2": { "total": 1.10 }}']
    [event] = as_json(stack.cli("emit", twin.id, "invoice.paid", "--id", "own", *versions, *there))
    assert (event["id"], event["customer"]) == ("own", twin.id)
    line = json.dumps(twin.event(versions={"v2": "from a file"}))
    stack.cli("emit", "--file", "-", *there, input=line, check=True)
    assert {each.body for each in hook.wait(2)} == {b'{ "total": 1.10 }', b'"from a file"'}
    assert customer.api.every("/v1/events", customer=customer.id) == []


@pytest.mark.parametrize("versions", ["", "[1]", "{", '{"two words": 1}'])
def test_emit_refuses_versions_that_are_no_object_of_labels(versions):
    ran = CliRunner().invoke(main, ["emit", "acme", "invoice.paid", "--versions", versions])
    assert (ran.exit_code, "versions" in ran.output) == (1, True)


def test_a_files_batches_count_the_bytes_of_versions(tmp_path):
    event = {"customer": "acme", "type": "t", "data": 1, "versions": {"v2": "x" * (MAX_EVENT_BYTES - 10)}}
    (tmp_path / "events").write_text(f"{json.dumps(event)}\n" * 11)
    with (tmp_path / "events").open("rb") as file:
        assert [len(each) for each in event_files.in_batches(event_files.read(file))] == [10, 1]


@ONE_DATABASE
@pytest.mark.parametrize(
    ("has_own_key", "options", "version"),
    [(True, [], "v3"), (False, ["--version", "v2"], "v2"), (False, ["--oldest"], None)],
)
@pytest.mark.slow
def test_listen_gets_one_environments_events_in_one_version(
    stack, customer, twin, sink, has_own_key, options, version
):
    hook, name = sink.hook(), twin.api.environment
    twin.api.call("PUT", "/v1/event-types/invoice.paid", {"versions": {"v2": {}, "v3": {}}})
    key = (
        twin.api.post("/v1/keys", {"name": "mine", "customer": twin.id})["key"]
        if has_own_key
        else stack.api.key
    )
    options = options if has_own_key else [*options, "--environment", name]
    command = [*DISPATCHER, "listen", "--customer", twin.id, "--forward", hook.url, *options]
    listening = stack.spawn(twin.id, command, DISPATCHER_URL=stack.url, DISPATCHER_CLIENT_KEY=key)
    listening.wait_until(lambda: "Verify them" in listening.output)
    customer.emit()
    twin.emit(data=None, versions={"v2": "v2", "v3": "v3"})
    [request] = hook.wait()
    assert (request.json["environment"], request.json["data"]) == (name, version)
    assert (f"Payload version {version}." in listening.output) == bool(version)
    assert (listening.stop(), twin.api.every("/v1/endpoints"), customer.deliveries()) == (0, [], [])


@ONE_DATABASE
@pytest.mark.slow
def test_reencrypt_counts_later_shapes(start_stack):
    stack = start_stack(workers=0, DISPATCHER_ENCRYPT_PAYLOADS="true")
    Customer(stack.api.new_environment()).emit(versions={"v2": 2, "v3": 3})
    rotated = {"DISPATCHER_SECRET_KEY": json.dumps([SECRET_KEY[::-1], SECRET_KEY])}
    assert (
        "1 payloads, 2 payload versions and 0 attempts"
        in run_cli("reencrypt", env=stack.env | rotated).stdout
    )
