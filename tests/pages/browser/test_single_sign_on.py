"""Signing in through a real OpenID provider, on another site as far as the browser can tell."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press
from tests.support.processes import ROOT, Process, free_port
from tests.support.stack import Stack

pytestmark = pytest.mark.other_language
INSTALLED, SECRET = ROOT / ".tools" / "languages", "a secret with +, % and ~"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("provider"), free_port()
    settings = {
        "DISPATCHER_OIDC_ISSUER": f"http://localhost:{port}",
        "DISPATCHER_OIDC_CLIENT_ID": "console",
        "DISPATCHER_OIDC_CLIENT_SECRET": SECRET,
        "DISPATCHER_OIDC_ROLES": "eng=admin,all=viewer",
    }
    script = shutil.copy(Path(__file__).with_name("identity-provider.mjs"), INSTALLED)
    with Stack(f"sqlite:///{folder}/test.db", folder, workers=0, **settings) as stack:
        provider = stack.enter_context(
            Process(
                ["node", script, port, SECRET, f"{stack.url}/staff/sign-in/oidc/callback"],
                folder / "node.log",
            )
        )
        provider.wait_until(lambda: "Listening" in provider.output)
        yield stack


def sign_in_as(page, user):
    follow(page, "Use single sign-on")
    page.get_by_label("User").fill(user)
    press(page, "Continue")


def test_a_member_of_a_mapped_group_arrives_where_they_were_going_in_both_tabs(console, new_page):
    page = new_page()
    second = page.context.new_page()
    page.goto(f"{console.url}/staff/members")
    second.goto(f"{console.url}/staff/audit-log")
    sign_in_as(page, "ada")
    expect(page.get_by_role("row").last).to_contain_text("ada@example.com You admin by group Single sign-on")
    follow(second, "Use single sign-on")
    expect(second.get_by_role("link", name="staff.signed_in")).to_have_count(2)
    press(page, "Sign out")
    expect(page.get_by_role("status")).to_have_text("You are signed out.")


def test_someone_in_no_mapped_group_is_told_why(console, new_page):
    page = new_page()
    page.goto(f"{console.url}/staff/")
    sign_in_as(page, "sam")
    expect(page.get_by_role("alert")).to_contain_text("in no group that has a role here. Yours include sales")
    page.goto(f"{console.url}/staff/")
    expect(page.get_by_role("heading")).to_have_text("Sign in to the console")
