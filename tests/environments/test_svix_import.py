"""One Svix account can be imported into several environments, and no import sees another's."""

import re

import pytest
from sqlalchemy import select

from dispatcher.db.tables import imports
from tests.support.api import Api, Customer
from tests.svix.live_account import LiveAccount, run

pytestmark = pytest.mark.slow


@pytest.fixture
def account(sink):
    with LiveAccount() as server:
        server.hook, server.acme = sink.hook(), server.app(uid="acme")
        server.main = server.endpoint(server.acme, server.hook.url, uid="main")
        server.endpoint(None, sink.hook().url, filterTypes=["endpoint.deleted"])
        server.lists["/event-type"].append({"name": "invoice.paid", "description": "Paid"})
        yield server


@pytest.fixture
def target(start_stack):
    stack = start_stack(workers=0)
    stack.api.call("PUT", "/v1/environments/test", {})
    return stack


def api_in(stack, name):
    return Api(stack.url, stack.api.key, name)


def into(stack, account, name, *options):
    return run(stack, account, "--environment", name, *options)


def main_endpoint(stack, name):
    [endpoint] = api_in(stack, name).every("/v1/endpoints", customer="acme")
    return endpoint


def records(stack):
    with stack.services.database.read() as connection:
        return set(connection.execute(select(*imports.c["id", "customer_id"])))


@pytest.mark.parametrize(("first", "second"), [("test", "live"), ("live", "test")])
def test_the_second_environment_gets_stable_ids_of_its_own(target, account, first, second):
    copied = "Copied 1 event type, 1 application, 2 endpoints.\n"
    assert into(target, account, first) == f"{copied}Nothing is left over.\n"
    assert api_in(target, second).every("/v1/customers") == []
    planned, report = into(target, account, second, "--dry-run"), into(target, account, second)
    assert planned.replace("Would copy", "Copied") == report
    assert report.startswith(copied)
    [derived] = re.findall(rf"{account.main['id']} of acme: .* its id here is (\w+)\.", report)
    assert [main_endpoint(target, each)["id"] for each in (first, second)] == [account.main["id"], derived]

    entries = [api_in(target, each).every("/v1/audit-log") for each in (first, second)]
    assert into(target, account, first) == f"{copied}Nothing is left over.\n"
    assert into(target, account, second) == report
    assert [api_in(target, each).every("/v1/audit-log") for each in (first, second)] == entries

    account.main["description"] = "Changed"
    into(target, account, second)
    assert [main_endpoint(target, each)["description"] == "Changed" for each in (first, second)] == [
        False,
        True,
    ]
    account.lists[f"/app/{account.acme['id']}/endpoint"].clear()
    assert "Svix no longer has it, so it is disabled" in into(target, account, second)
    assert [main_endpoint(target, each)["status"] for each in (first, second)] == ["active", "disabled"]


def test_what_was_deleted_in_one_environment_stays_deleted_only_there(target, account):
    test, other = api_in(target, "test"), account.app(uid="other")
    into(target, account, "test")
    for path in (f"endpoints/{account.main['id']}", "customers/other", "event-types/invoice.paid"):
        test.delete(f"/v1/{path}")
    assert into(target, account, "test").count("It was deleted here") == 3
    assert into(target, account, "live").startswith("Copied 1 event type, 2 applications, 2 endpoints.")

    target.api.delete(f"/v1/endpoints/{main_endpoint(target, 'live')['id']}")
    assert into(target, account, "live").count("It was deleted here") == 1
    account.lists["/app"].remove(other)
    assert "application other: Svix no longer has it" in into(target, account, "live")
    assert "application other" not in into(target, account, "test")
    account.lists["/app"].remove(account.acme)
    assert "- application acme: Svix no longer has it" in into(target, account, "test")


def test_deleting_an_environment_removes_its_records_and_changes_no_id_in_another(target, account):
    into(target, account, "test")
    assert {each[:5] for row in records(target) for each in row if each} == {"test~"}
    into(target, account, "live")
    derived, of_live = (
        main_endpoint(target, "live")["id"],
        {row for row in records(target) if "~" not in row.id},
    )
    target.api.delete("/v1/environments/test")
    assert records(target) == of_live
    into(target, account, "live")
    assert main_endpoint(target, "live")["id"] == derived

    target.api.call("PUT", "/v1/environments/test", {})
    assert "Nothing is left over" in into(target, account, "test")


def test_an_import_adopts_only_its_environments_customer_and_keeps_the_oldest_shape(target, account):
    test = api_in(target, "test")
    target.api.call("PUT", "/v1/customers/acme", {"name": "In live"})
    test.call("PUT", "/v1/customers/acme", {"version": "v2"})
    test.call("PUT", "/v1/event-types/order.placed", {"versions": {"v2": {}}})
    assert "Nothing is left over" in into(target, account, "test", "--dry-run")
    into(target, account, "test")
    assert [each.get("/v1/customers/acme")["app_id"] for each in (target.api, test)] == [
        None,
        account.acme["id"],
    ]
    assert main_endpoint(target, "test")["version"] is None
    target.add_workers()
    Customer(test, "acme").emit(data="oldest", versions={"v2": "later"})
    assert account.hook.wait()[0].body == b'"oldest"'
