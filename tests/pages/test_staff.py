import json
import re

import pytest
from click.testing import CliRunner

from dispatcher.cli import main
from dispatcher.common import clock, tokens
from dispatcher.common.errors import Problem
from dispatcher.db.tables import staff_accounts, staff_sessions
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.accounts import staff
from dispatcher.operations.accounts import staff_sessions as sessions
from tests.pages.visitors import PASSWORD, Visitor, new_account, words
from tests.support.api import Api

SIGN_IN = "Sign in to the console"


def run(stack, *arguments, input=None):
    result = CliRunner().invoke(main, ["staff", *arguments], input, stack.env)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.slow
def test_the_commands_manage_an_account_and_its_sessions(stack, customer):
    email, visitor = f"{customer.id}@example.com", Visitor(stack)
    password = run(stack, "add", email.upper(), "--role", "admin").stdout.strip()
    visitor.sign_in(f" {email.title()} ", f"{password} ")
    visitor.get("keys")
    [listed] = [each for each in run(stack, "list", "--json").stdout.splitlines() if email in each]
    assert json.loads(listed).keys() == {"email", "role", "created_at", "signed_in_at", "signs_in_by"}
    with stack.services.database.read() as connection:
        assert password not in str(connection.execute(staff_accounts.select()).all())

    run(stack, "role", email, "viewer")
    visitor.get("keys", 403)
    run(stack, "password", email, "--password-stdin", input=f"{PASSWORD}\r\n")
    assert SIGN_IN in words(visitor.get())
    assert "Overview" in words(visitor.sign_in(email))
    run(stack, "remove", email)
    assert SIGN_IN in words(visitor.get())
    actions = [each["action"] for each in stack.api.get("/v1/audit-log", target=email)["data"]]
    actions = [each for each in actions if each != "staff.signed_in"]
    assert actions == ["staff.removed", "staff.password_changed", "staff.updated", "staff.added"]


def test_bad_accounts_are_refused_with_the_reason(stack):
    taken = new_account(stack)
    for email, password, reason in [
        (taken.upper(), PASSWORD, "already has an account"),
        ("ada", PASSWORD, "an address such as"),
        ("ada@example.com", "short", "12 or more"),
    ]:
        with pytest.raises(Problem, match=reason):
            staff.add(stack.services, SYSTEM, email, "viewer", password)


def test_guessing_is_throttled_without_locking_the_owner_out_elsewhere(stack):
    email, visitor = new_account(stack), Visitor(stack)
    unknown = words(visitor.sign_in("nobody\x00@example.com", expect=401))
    for _ in range(5):
        refused = visitor.sign_in(email, "a wrong guess", expect=401)
        assert words(refused) == unknown
        assert email in refused.text
    assert "Too many sign-ins" in words(visitor.sign_in(email, expect=429))
    assert sessions.sign_in(stack.services, email, PASSWORD, sessions.Browser("another address"))
    visitor.sign_in(email, expect=429)
    assert len(stack.api.every("/v1/audit-log", actor=email, action="staff.sign_in_throttled")) == 1
    assert "a wrong guess" not in stack.web.output


def test_a_session_ends_on_signing_out_and_in_time(stack):
    email, visitor = new_account(stack), Visitor(stack)
    visitor.sign_in(email)
    cookie = {"Cookie": f"dispatcher_staff={visitor.session.cookies['dispatcher_staff']}"}
    assert "Overview" in words(Visitor(stack).request("GET", "/staff/", headers=cookie))
    visitor.post("sign-out")
    assert SIGN_IN in words(Visitor(stack).request("GET", "/staff/", headers=cookie))

    visitor.sign_in(email)
    theirs = staff_sessions.c.digest == tokens.digest(visitor.session.cookies["dispatcher_staff"])
    with stack.services.database.write() as connection:
        connection.execute(staff_sessions.update().where(theirs).values(expires_at=clock.now()))
    assert SIGN_IN in words(visitor.get())


def test_signing_in_returns_to_the_wanted_page_but_never_to_another_site(stack):
    email, visitor = new_account(stack), Visitor(stack)
    form = visitor.get("/staff/deliveries", status="failed").url.removeprefix(stack.url)
    assert visitor.post(form, email=email, password=PASSWORD).url.endswith("/staff/deliveries?status=failed")
    visitor.get("/staff/sign-in")
    fields = {"email": email, "password": PASSWORD, "csrf_token": visitor.csrf_token}
    answer = visitor.request(
        "POST", "/staff/sign-in?next=//example.com", 303, data=fields, allow_redirects=False
    )
    assert answer.headers["Location"] == "/staff/"


def test_admins_make_and_revoke_keys(stack, staff_as, customer):
    staff_as("support").post("keys", 403, name="mine", scope="admin")
    admin = staff_as("admin")
    assert 'value="shop"' in admin.post("keys", 422, name="shop", scope="customer").text
    made = admin.post("keys", name="shop", scope="customer", customer=customer.id)
    key = Api(stack.url, re.search(r'id="new-key">([^<]*)', made.text)[1])
    key.get("/v1/endpoints")
    assert key.key not in admin.get("keys").text
    admin.post(re.search(r'action="([^"]*/revoke)"', made.text)[1])
    key.get("/v1/endpoints", expect=401)


def test_the_audit_log_shows_before_and_after(staff_as, customer, sink):
    customer.change(customer.endpoint(sink.hook(), description="old"), description="new")
    page = words(staff_as("viewer").get("audit-log", customer=customer.id, action="endpoint.updated"))
    assert "description old → new" in page
    assert "endpoint.created" not in page
