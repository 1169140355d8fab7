"""The staff page, and each member's own account."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher.common import clock
from dispatcher.contract.administration import NewAccount
from dispatcher.db.tables import staff_links
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.accounts import passwords, staff
from tests.pages.visitors import PASSWORD, Visitor, hidden_fields, new_account, staff_visitor, words

SIGN_IN = "Sign in to the console"
NEW = {"password": "another long password", "repeated": "another long password"}


def invite(admin, email, **fields):
    page = admin.post("members", email=email, role="support", **fields)
    return re.search(r'id="invitation">([^<]*)', page.text)[1].removeprefix(admin.origin)


def test_an_invitation_works_once_and_a_new_one_ends_it(stack, staff_as, customer):
    admin, guest, email = staff_as("admin"), Visitor(stack), f"{customer.id}@example.com"
    form = hidden_fields(admin.get("members"), ">Invite<")
    earlier = invite(admin, email.upper(), **form)
    assert invite(admin, email, **form) == earlier
    assert "someone else" in words(admin.post("members", 409, email=f"x{email}", role="admin", **form))
    assert "already has an account" in words(admin.post("members", 409, email=admin.email, role="viewer"))
    assert "an address such as" in words(admin.post("members", 422, email="ada", role="viewer"))
    guest.sign_in(email, "", expect=401)
    link = invite(admin, email)
    assert "was replaced" in words(guest.get(earlier, 401))

    assert email in words(guest.get(link))
    assert "12 or more" in words(guest.post(link, 422, password="short", repeated="short"))
    assert "same way twice" in words(guest.post(link, 422, **NEW | {"repeated": "something else"}))
    assert "Overview" in words(guest.post(link, **NEW))
    Visitor(stack).get(link, 401)
    Visitor(stack).sign_in(email, NEW["password"])
    assert len(stack.api.every("/v1/audit-log", target=email, action="staff.invited")) == 2
    assert link.rpartition("=")[2] not in stack.web.output + str(
        stack.api.every("/v1/audit-log", target=email)
    )

    late = invite(admin, f"late-{email}")
    with stack.services.database.write() as connection:
        connection.execute(staff_links.update().values(expires_at=clock.now()))
    guest.get(late, 401)


def test_an_admin_changes_a_role_and_removes_but_not_from_a_stale_page(stack, staff_as):
    admin, member = staff_as("admin"), staff_visitor(stack, "viewer")
    member.post("members/role", 403, member=member.email, new_role="admin")
    for _ in range(2):
        admin.post("members/role", member=member.email, new_role="support", seen="viewer")
    assert "Role support" in words(member.get("account"))
    stale = admin.post("members/role", 409, member=member.email, new_role="admin", seen="viewer")
    assert "was made support after you opened" in words(stale)
    admin.post("members/role", 422, member=member.email, new_role="owner")
    for _ in range(2):
        assert member.email not in words(admin.post("members/remove", member=member.email))
    assert SIGN_IN in words(member.get())
    assert "has been removed" in words(admin.post("members/role", 409, member=member.email, new_role="admin"))


@pytest.mark.slow
def test_the_last_admin_stays_even_when_two_remove_each_other_at_once(start_stack):
    stack = start_stack(workers=0, WEB_CONCURRENCY=2)
    pair = [staff_visitor(stack, "admin") for _ in range(2)]
    pair[0].post("members", email="only-invited@example.com", role="admin")
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda one, other: one.post("members/remove", None, member=other.email), pair, pair[::-1]
            )
        )
    [last] = [each for each in pair if SIGN_IN not in words(each.get())]
    assert "the last one" in words(last.get("members"))
    assert "last admin" in words(last.post("members/remove", 409, member=last.email))
    assert "last admin" in words(last.post("members/role", 409, member=last.email, new_role="viewer"))
    stack.cli("staff", "remove", last.email, check=True)


def test_anyone_changes_their_own_password_and_ends_their_other_sessions(stack):
    here, there = staff_visitor(stack, "viewer"), Visitor(stack)
    there.sign_in(here.email)
    assert words(here.get("account")).count("127.0.0.1") == 2
    assert words(here.post("account/sessions")).count("127.0.0.1") == 1
    assert SIGN_IN in words(there.get())

    there.sign_in(here.email)
    assert "present password is wrong" in words(
        here.post("account/password", 422, present_password="no", **NEW)
    )
    assert "Password changed" in words(here.post("account/password", present_password=PASSWORD, **NEW))
    assert SIGN_IN in words(there.get())
    there.sign_in(here.email, expect=401)
    there.sign_in(here.email, NEW["password"])


def test_signing_in_from_a_second_tab_works_and_leaves_the_first_working(stack):
    email, visitor = new_account(stack), Visitor(stack)
    second_tab = visitor.get("/staff/customers").url.removeprefix(stack.url)
    its_form = visitor.csrf_token
    visitor.sign_in(email)
    first_tabs_form = visitor.csrf_token
    assert visitor.get(second_tab).url.endswith("/staff/customers")
    arrived = visitor.post(second_tab, csrf_token=its_form, email=email, password=PASSWORD)
    assert arrived.url.endswith("/staff/customers")
    assert "signed out" in words(visitor.post("sign-out", csrf_token=first_tabs_form))


def test_a_new_link_from_a_stale_page_restores_no_account_and_no_role(stack, customer):
    admin, email = staff_visitor(stack, "admin"), f"{customer.id}@example.com"
    page = admin.post("members", email=email, role="admin")
    [form] = [each for each in page.text.split("<form") if f"New link for {email}" in each]
    path, stale = re.search(r'action="([^"]*)"', form)[1], hidden_fields(page, f"New link for {email}")

    def roles():
        return [each.role for each in staff.list_accounts(stack.services, SYSTEM) if each.email == email]

    admin.post("members/role", member=email, new_role="viewer")
    assert "was made viewer after you opened" in words(admin.post(path, 409, **stale))
    assert "already invited as viewer" in words(admin.post("members", 409, email=email, role="admin"))
    renewed = admin.post(path, **hidden_fields(admin.get("members"), f"New link for {email}"))
    link = re.search(r"/staff/sign-in/link\?token=\w+", renewed.text)[0]
    assert ("with the role viewer" in words(Visitor(stack).get(link)), roles()) == (True, ["viewer"])
    admin.post("members/remove", member=email)
    assert "has been removed" in words(admin.post(path, 409, **stale))
    assert roles() == []


def accounts_like(stack, text):
    return {each.email for each in staff.list_accounts(stack.services, SYSTEM) if text in each.email}


@pytest.mark.slow
def test_an_address_is_one_person_however_it_is_pasted(stack, staff_as, customer):
    admin, email = staff_as("admin"), f"{customer.id}@example.com"
    for pasted in (f"{email},", f"<{email}>", f"mailto:{email}"):
        link = invite(admin, pasted)
    assert accounts_like(stack, email) == {email}
    several = admin.post("members", 422, email=f"{email}, ann@example.com", role="viewer")
    assert ("has 2 addresses" in words(several), f'value="{email}, ann@' in several.text) == (True, True)

    guest = Visitor(stack)
    guest.get(link)
    guest.post(link, **NEW)
    Visitor(stack).sign_in(f"Bob <{email}>", NEW["password"])
    assert "already has an account" in stack.cli("staff", "add", f"{email};").stderr
    assert stack.cli("staff", "remove", f"mailto:{email}").stdout == f"Removed {email}.\n"


def test_an_account_that_was_stored_as_pasted_still_works_and_is_removed_alone(stack, staff_as, customer):
    admin, email = staff_as("admin"), f"{customer.id}@example.com"

    def store(spelling):
        with stack.services.database.write() as connection:
            staff.insert(connection, NewAccount(email=spelling), password_hash=passwords.hashed(PASSWORD))

    store(f"<{email}>")
    assert "Overview" in words(Visitor(stack).sign_in(f"<{email}>"))
    store(f"{email},")
    store(email)
    for _ in range(2):
        admin.post("members/remove", member=f"{email},")
    stack.cli("staff", "remove", f"<{email}>", check=True)
    assert accounts_like(stack, email) == {email}
