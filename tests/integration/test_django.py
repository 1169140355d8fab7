"""The light client's wheel, in an environment that has only its dependencies, Django and psycopg."""

import sys
import tomllib
import uuid
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from sqlalchemy import create_engine, inspect, text

from tests.integration import ONE_DATABASE
from tests.integration.django_shop import DjangoShop
from tests.integration.installing import run
from tests.support.processes import ROOT, Process, environment, run_cli

pytestmark = pytest.mark.slow  # It builds and installs a wheel.
LIGHT, FULL = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT / "packaging/client", ROOT)
)
NESTED = """
import contextlib, decimal
from django.db import connection, connections, transaction
from dispatcher import outbox, testing
from dispatcher.client import Invalid

def emit(name, through=connection, type="order.placed"):
    outbox.emit(through, customer={customer!r}, type=type, data=[name, decimal.Decimal("1.10"), "100%s"])

with transaction.atomic():
    emit("outer")
    with contextlib.suppress(LookupError), transaction.atomic():
        emit("savepoint")
        raise LookupError
    try:
        emit("invalid", type="two words")
    except Invalid as problem:
        print(problem.field)
    emit("by alias", connections["default"])
    print(*[event.data[0] for event in testing.outbox_events(connection)], sep=", ")
emit("autocommit")
"""
IN_ENVIRONMENTS = """
from django.db import connection
from dispatcher import outbox

outbox.emit(connection, customer="acme", type="named", data=1, environment={name!r})
outbox.emit(connection, customer="acme", type="default", data=1)
"""


def with_dependencies(requirements):
    found = set()
    for each in map(Requirement, requirements):
        if not each.marker or each.marker.evaluate({"extra": ""}):
            installed = distribution(each.name)
            found |= {installed.name} | with_dependencies(installed.requires or ())
    return found


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """By way of the source distribution, which shows that to be whole."""
    folder = tmp_path_factory.mktemp("light")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT / "packaging/client")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """The other packages are links into this environment; scripts/check-install downloads them."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    for each in map(
        distribution, with_dependencies([*LIGHT["dependencies"], "django", "psycopg", "psycopg-binary"])
    ):
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            (packages / name).symlink_to(each.locate_file(name))
    return venv / "bin/python"


@pytest.fixture
def shop(python, tmp_path, stack, database_url):
    return DjangoShop(python, tmp_path, stack.api_with("emit"), database_url)


def test_it_is_at_most_ten_packages_with_no_upper_bound_and_the_same_files(wheel):
    assert len({LIGHT["name"], *with_dependencies(LIGHT["dependencies"])}) <= 10
    assert {bound.operator for each in LIGHT["dependencies"] for bound in Requirement(each).specifier} == {
        ">="
    }
    assert [LIGHT[key] == FULL[key] for key in ("version", "requires-python")] == [True, True]
    with zipfile.ZipFile(wheel) as archive:
        sources = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert "dispatcher/py.typed" in sources
        assert [name for name in sources if archive.read(name) != (ROOT / name).read_bytes()] == []


def test_it_signs_test_requests_and_says_what_a_key_pair_needs(python, tmp_path):
    code = """
import importlib.util
from dispatcher import client, outbox, testing, views
print([name for name in ("sqlalchemy", "cryptography", "flask") if importlib.util.find_spec(name)])
print(testing.signed_request("whsec_c2VjcmV0", type="a", data=1).headers["webhook-signature"][:3])
try:
    testing.key_pair()
except client.Misconfigured as problem:
    print(problem)
"""
    absent, signature, remedy = run(python, "-c", code, cwd=tmp_path).splitlines()
    assert (absent, signature) == ("[]", "v1,")
    assert "pip install cryptography" in remedy


def test_a_commit_arrives_once_and_a_rollback_never(shop, customer, sink):
    shop.check_that_only_commits_arrive(customer, sink.hook())


def test_savepoints_and_the_table_are_as_elsewhere(shop, customer, forwarder_settings):
    shop.manage("migrate")
    assert shop.shell(NESTED.format(customer=customer.id)).splitlines() == ["type", "outer, by alias"]

    env = environment(**forwarder_settings | {"DISPATCHER_OUTBOX_DATABASE_URL": shop.database_url})
    assert run_cli("outbox", "--once", env=env).stdout == "Forwarded 3, rejected 0.\n"
    listed = customer.api.every("/v1/events", customer=customer.id)
    sent = [customer.api.get(f"/v1/events/{each['id']}")["data"] for each in reversed(listed)]
    assert sent == [[name, "1.10", "100%s"] for name in ("outer", "by alias", "autocommit")]


def test_the_command_runs_until_a_signal_and_sets_bad_rows_aside(shop, customer, sink, tmp_path):
    hook, kind = sink.hook(), f"order.{uuid.uuid4().hex}"
    customer.endpoint(hook)
    customer.api.call("PUT", f"/v1/event-types/{kind}", {"schema": False})
    shop.manage("migrate")
    engine = create_engine(shop.database_url.replace("postgres://", "postgresql+psycopg://"))
    assert [each["name"] for each in inspect(engine).get_indexes("webhook_outbox")] == [
        "webhook_outbox_waiting"
    ]
    command = [*shop.command, "webhook_outbox", "--interval", "0.01"]
    with Process(command, tmp_path / "log", env=shop.env, cwd=shop.folder) as forwarder:
        forwarder.wait_until(lambda: "outbox_started" in forwarder.output)
        with engine.begin() as connection:  # As another language would.
            if engine.dialect.name == "postgresql":  # The forwarder must connect again.
                others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
                assert connection.scalar(text(f"SELECT count(pg_terminate_backend(pid)) FROM {others}")) == 1
            for name, each in (("refused", kind), ("fine", "order.placed")):
                event = f'{{"customer": "{customer.id}", "type": "{each}", "data": 1}}'
                inserting = text("INSERT INTO webhook_outbox (id, event) VALUES (:id, :event)")
                connection.execute(inserting, {"id": f"{name}-{customer.id}", "event": event})
        assert hook.wait()[0].event_id == f"fine-{customer.id}"
        assert f"refused-{customer.id}  schema_violation" in shop.manage("webhook_outbox", "rejected")
        assert f'"id":"refused-{customer.id}"' in shop.manage("webhook_outbox", "rejected", "--json")

        customer.api.delete(f"/v1/event-types/{kind}")
        assert "forwarded again: 1." in shop.manage("webhook_outbox", "retry", f"refused-{customer.id}")
        assert hook.wait(2)[1].event_id == f"refused-{customer.id}"
        assert forwarder.stop() == 0
    engine.dispose()


@ONE_DATABASE
def test_a_row_goes_to_its_own_environment_or_else_to_the_commands(shop, api):
    named, default = api.new_environment(), api.new_environment()
    shop.manage("migrate")
    shop.shell(IN_ENVIRONMENTS.format(name=named.environment))
    forward = ["webhook_outbox", "--once", "--environment"]
    assert "environment" in shop.manage(*forward, "", expect=1, DISPATCHER_CLIENT_KEY=api.key)
    shop.manage(*forward, default.environment, DISPATCHER_CLIENT_KEY=api.key)
    types = [[event["type"] for event in each.every("/v1/events")] for each in (named, default)]
    assert types == [["named"], ["default"]]


@ONE_DATABASE
def test_the_examples_own_tests_pass_and_no_migration_is_missing(shop):
    assert "Ran 3 tests" in shop.manage("test", DISPATCHER_URL="")
    assert "No changes detected" in shop.manage("makemigrations", "--check", "--dry-run")


@ONE_DATABASE
def test_a_missing_table_or_a_wrong_key_stops_the_command_with_one_line(shop):
    [line] = shop.manage("webhook_outbox", expect=1).splitlines()
    assert "Run `manage.py migrate`" in line
    shop.manage("migrate")
    [line] = shop.manage("webhook_outbox", expect=1, DISPATCHER_CLIENT_KEY="wrong").splitlines()
    assert "key" in line
