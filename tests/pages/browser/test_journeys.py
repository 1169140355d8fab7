import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press, sign_in
from tests.pages.visitors import portal_link
from tests.support.sink import Answer


def test_a_customer_adds_an_endpoint_sees_it_fail_fixes_it_and_resends(new_page, customer, sink):
    wrong, right = sink.hook(Answer(404, b"No such route")).hold(), sink.hook()
    page = new_page()
    page.goto(portal_link(customer, actor="ann"))
    assert "token" not in page.url
    follow(page, "Add an endpoint")
    page.get_by_label("URL").fill(wrong.url)
    press(page, "Add endpoint")
    expect(page.get_by_role("status")).to_contain_text("Endpoint added")

    press(page, "Send test")
    expect(page.get_by_role("status")).to_contain_text("Test event queued")
    wrong.release()
    expect(page.get_by_text("because the endpoint answered 404 Not Found")).to_be_visible()
    follow(page, "Attempts")
    expect(page.get_by_label("Response body")).to_have_text("No such route")
    delivery = page.url

    follow(page, wrong.url)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Failing")
    follow(page, "Edit")
    page.get_by_label("URL").fill(right.url)
    press(page, "Save changes")
    expect(page.get_by_role("status")).to_contain_text("Changes saved")
    page.goto(delivery)
    press(page, "Resend")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Delivered")
    expect(page.get_by_text("Resent by ann")).to_be_visible()
    assert right.event_ids == wrong.event_ids


@pytest.mark.slow
def test_support_finds_an_order_reads_the_verdict_and_recovers(new_page, stack, customer, sink):
    hook = sink.hook(403)
    customer.endpoint(hook)
    event = customer.emit(references=["ORD-7731"])
    customer.emit_many(2)
    customer.settle()
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    email = sign_in(page, stack, "support")
    page.get_by_role("searchbox").fill("#ord-7731")
    page.keyboard.press("Enter")
    expect(page.get_by_role("listitem")).to_contain_text("because the endpoint answered 403 Forbidden")
    page.wait_for_load_state()
    press(page, "Copy as a reply")
    expect(page.locator("[aria-live]")).to_have_text("Copied")
    reply = page.evaluate("navigator.clipboard.readText()")
    assert reply.startswith(f"About the invoice.paid event {event['id']} (ORD-7731)")
    assert f"\n\n{hook.url}\n{customer.verdicts(event)[0]['summary']}" in reply

    hook.answer(200)
    follow(page, "Recover since then")
    press(page, "Recover 3 deliveries")
    expect(page.get_by_text("3 delivered, 0 not delivered")).to_be_visible()
    follow(page, "Audit log")
    theirs = page.get_by_role("row").filter(has_text=customer.id)
    expect(theirs.filter(has_text="endpoint.recovered")).to_contain_text(f"staff:{email}")


@pytest.mark.slow
def test_the_log_updates_itself_and_keeps_the_focus(new_page, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook)
    customer.delivery(customer.emit("first.type"), status="succeeded")
    page = new_page()
    page.goto(portal_link(customer))
    page.goto(f"{page.url}deliveries")
    first = page.get_by_role("link", name="first.type")
    first.focus()
    customer.emit("second.type")
    expect(page.locator("tbody tr").first).to_contain_text("second.type")
    expect(first).to_be_focused()

    page.get_by_label("Select all on this page").check()
    expect(page.get_by_text("2 selected")).to_be_visible()
    press(page, "Resend selected")
    press(page, "Resend 2 deliveries")
    assert len(hook.wait(4)) == 4


@pytest.mark.slow
def test_without_javascript_saving_an_untouched_form_changes_nothing(new_page, customer, sink):
    settings = {
        "description": "Two\nlines",
        "event_types": ["z.*", "a.b"],
        "headers": {"X-Token": "hush"},
        "filter": [{"path": "a b", "op": "in", "value": ["1", 2, None]}, {"path": "c", "value": "true"}],
        "rate_limit": 0.123456789,
        "ordered": True,
        "signature": "v2a",
        "body_format": "raw",
    }
    endpoint = customer.endpoint(sink.hook().url.replace("//", "//user:pass@"), **settings)
    page = new_page(java_script_enabled=False)
    page.goto(portal_link(customer))
    follow(page, endpoint["url"])
    follow(page, "Edit")
    press(page, "Save changes")
    expect(page.get_by_role("status")).to_contain_text("Changes saved")
    actions = [each["action"] for each in customer.api.get("/v1/audit-log", customer=customer.id)["data"]]
    assert actions == ["portal_link.created", "endpoint.created"]


@pytest.mark.slow
def test_the_portal_works_in_a_cross_site_frame_without_third_party_cookies(
    new_page, product_url, customer, sink
):
    page, link = new_page(), portal_link(customer)
    page.goto(f"{product_url}/?{link}")
    frame = page.frames[1]
    assert "ordinary" not in frame.evaluate(
        "document.cookie = 'ordinary=1; SameSite=None; Secure', document.cookie"
    )
    expect(frame.get_by_role("banner")).to_contain_text("Lemon & Co")
    assert frame.locator(".brand img").evaluate("logo => logo.naturalWidth") == 24
    follow(frame, "Add an endpoint")
    frame.get_by_label("URL").fill(sink.hook().url)
    press(frame, "Add endpoint")
    expect(frame.get_by_role("status")).to_contain_text("Endpoint added")

    with page.expect_console_message(lambda said: "frame-ancestors" in said.text):
        page.goto(f"{product_url.replace('localhost', '127.0.0.1')}/?{link}")
