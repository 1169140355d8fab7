import re
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press
from tests.pages.visitors import portal_link


@pytest.mark.slow
def test_the_preview_follows_the_typing_and_what_it_showed_is_sent(new_page, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook)
    customer.emit(data={"amount": 4200})
    hook.wait()
    page = new_page()
    page.goto(portal_link(customer))
    follow(page, hook.url)
    follow(page, "Transform it")
    code, preview = page.get_by_label("Code"), page.locator("#preview")

    code.fill("function handler(webhook) {\n  return webhook.payload.no.such\n}")
    expect(preview).to_contain_text("failed at line 2")
    code.fill("function handler(w) { w.payload = `<b>${w.payload.data.amount}</b>`; return w }")
    expect(preview.get_by_label("Body")).to_have_text('"<b>4200</b>"')

    press(page, "Save changes")
    expect(page.get_by_role("status")).to_contain_text("Changes saved")
    customer.emit(data={"amount": 4200})
    assert hook.wait(2)[1].body == b'"<b>4200</b>"'


def program(word):
    return f"function handler(w) {{ w.payload = '{word}'; return w }}"


@pytest.fixture
def editor(new_page, customer, sink):
    def open_editor(**options):
        endpoint = customer.endpoint(sink.hook(), transformation={"code": program("saved")})
        page = new_page(**options)
        page.goto(portal_link(customer))
        page.goto(urljoin(page.url, f"endpoints/{endpoint['id']}/transformation"))
        return page, page.get_by_label("Code", exact=True), page.locator("#preview")

    return open_editor


@pytest.mark.slow
def test_after_back_the_preview_is_of_the_code_beside_it(editor):
    page, code, preview = editor()
    code.fill(program("typed"))
    expect(preview).to_contain_text('"typed"')
    follow(page, "Cancel")
    expect(code).to_have_count(0)
    page.go_back()
    expect(code).to_have_value(program("typed"))
    expect(preview).to_contain_text('"typed"')


@pytest.mark.slow
def test_a_slow_preview_neither_holds_up_nor_replaces_a_later_one(editor):
    page, code, preview = editor()
    held = []
    page.route(page.url, lambda route: held.append(route), times=1)
    with page.expect_request(page.url) as slow:
        code.fill(program("slow"))
    expect(page.get_by_text("Updating the preview")).to_be_visible()
    code.fill(program("later"))
    expect(preview).to_contain_text('"later"')
    held[0].continue_()
    assert slow.value.response() is None  # It was abandoned, so its answer can never be shown.
    expect(preview).to_contain_text('"later"')
    expect(page.get_by_text("Updating the preview")).to_be_hidden()


@pytest.mark.slow
def test_without_javascript_a_template_and_remove_ask_first(editor):
    page, code, _ = editor(java_script_enabled=False)
    code.fill(program("typed"))
    press(page, "Slack")
    press(page, "Keep my code")
    expect(code).to_have_value(program("typed"))
    press(page, "Slack")
    press(page, "Replace my code")
    expect(code).to_have_value(re.compile("blocks"))
    press(page, "Remove…")
    press(page, "Remove the transformation")
    expect(page.get_by_role("link", name="Transform it")).to_be_visible()
