from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press
from tests.pages.visitors import portal_link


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
