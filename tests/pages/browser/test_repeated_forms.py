"""Double clicks, stale tabs and two people at once: on PostgreSQL, with two web processes behind HTTPS."""

import pytest
from playwright.sync_api import expect

from tests.pages.browser.proxy import stack_behind_https
from tests.pages.browser.steps import follow, press, sign_in
from tests.pages.visitors import portal_link

pytestmark = pytest.mark.slow

# Past the page's own guard against a second submit, and with both requests under way at once.
SEND_TWICE = """button => Promise.all([1, 2].map(() =>
    fetch(button.form.action, {method: "POST", body: new URLSearchParams(new FormData(button.form))})
        .then(answer => answer.status)))"""


@pytest.fixture(scope="module")
def stack(postgres, product_url, tmp_path_factory):
    database_url, folder = postgres.create_database(), tmp_path_factory.mktemp("repeats")
    with stack_behind_https(database_url, folder, product_url, workers=2, WEB_CONCURRENCY=2) as running:
        yield running


def open_portal(page, customer, path=""):
    page.goto(portal_link(customer))
    page.goto(page.url + path)
    return page


def click_twice(page, name):
    button = page.get_by_role("button", name=name, exact=True)
    assert button.evaluate(SEND_TWICE) == [200, 200]
    button.dblclick()


def failing(customer, hook, count, **fields):
    endpoint = customer.endpoint(hook)
    customer.emit_many(count, **fields)
    customer.settle()
    hook.answer(200)
    return endpoint


def test_two_agents_who_confirm_the_same_rows_at_once_send_each_once(new_page, stack, customer, sink):
    hook = sink.hook(404)
    failing(customer, hook, 30)
    agents = [new_page(), new_page()]
    for page in agents:
        sign_in(page, stack, "support")
        page.goto(f"{page.url}customers/{customer.id}/deliveries?status=failed")
        page.get_by_label("Select all on this page").check()
        press(page, "Resend selected")
        expect(page.get_by_role("heading", level=1)).to_have_text("Resend 30 deliveries?")
    for page in agents:
        page.get_by_role("button", name="Resend 30").evaluate(
            "button => setTimeout(() => button.click(), 200 - Date.now() % 200)"
        )
    for page in agents:
        expect(page.get_by_role("heading", level=1)).to_have_text("Outcome")
    assert {(each["attempt_count"], each["replay"]) for each in customer.settle()} == {(2, None)}
    agents[0].go_back()
    expect(agents[0].get_by_text("30 of these were already delivered")).to_be_visible()
    assert len(hook.requests) == 60


def test_a_double_click_does_anything_once(new_page, customer, sink):
    hook = sink.hook(404)
    page = open_portal(new_page(), customer, "endpoints/new")
    page.get_by_label("URL").fill(hook.url)
    click_twice(page, "Add endpoint")
    expect(page.get_by_role("status")).to_contain_text("Endpoint added")
    page.wait_for_load_state()
    press(page, "Auto-refresh")  # Or the form would be renewed between the clicks.
    click_twice(page, "Send test")
    follow(page, "Attempts")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Failed")
    page.wait_for_load_state()
    press(page, "Auto-refresh")
    click_twice(page, "Resend")
    expect(page.get_by_role("status")).to_contain_text("Nothing more was sent")
    customer.settle()
    follow(page, "Deliveries")
    follow(page, "Recover…")
    click_twice(page, "Recover 1 delivery")
    expect(page.get_by_text("0 delivered, 1 not delivered")).to_be_visible()
    assert [each["attempt_count"] for each in customer.settle()] == [3]


def test_a_stale_tab_is_told_that_the_endpoint_has_changed(new_page, customer, sink):
    endpoint, gone = customer.endpoint(sink.hook()), sink.hook(410)
    editing = open_portal(new_page(), customer, f"endpoints/{endpoint['id']}/edit")
    watching = open_portal(new_page(java_script_enabled=False), customer, f"endpoints/{endpoint['id']}")
    customer.change(endpoint, url=gone.url)
    customer.delivery(customer.emit(), status="failed")
    editing.get_by_label("Description").fill("Billing")
    press(editing, "Save changes")
    expect(editing.get_by_role("alert")).to_contain_text("has changed since you opened the page")
    press(watching, "Pause")
    expect(watching.get_by_role("status")).to_contain_text("has changed since you opened the page")
    assert [customer.reread(endpoint)[name] for name in ("url", "status")] == [gone.url, "disabled"]


def test_reloading_or_going_back_repeats_no_form(new_page, stack, customer, sink):
    endpoint, page = customer.endpoint(sink.hook()), new_page()
    sign_in(page, stack, "admin")
    follow(page, "API keys")
    page.get_by_label("Name").fill(customer.id)
    page.locator("select[name=scope]").select_option("emit")
    click_twice(page, "Create key")
    key = page.locator("#new-key").inner_text()
    page.reload()
    expect(page.locator("#new-key")).to_have_text(key)
    expect(page.get_by_role("row").filter(has_text=customer.id)).to_have_count(1)

    page.goto(f"{stack.url}/staff/customers/{customer.id}/endpoints/{endpoint['id']}/secret")
    press(page, "Reveal")
    expect(page.locator("#secret")).to_have_text(endpoint["secret"])
    follow(page, "Overview")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Signing secret")
    assert len(customer.api.every("/v1/audit-log", customer=customer.id, action="secret.revealed")) == 1


def test_the_embedded_portal_works_in_two_tabs(new_page, stack, customer, sink):
    first = new_page()
    first.goto(f"{stack.product_url}/?{portal_link(customer, actor='ann')}")
    frame = first.frames[1]
    follow(frame, "Add an endpoint")
    frame.get_by_label("URL").fill(sink.hook().url)
    second = first.context.new_page()
    second.goto(f"{stack.product_url}/?{portal_link(customer, actor='ann')}")
    expect(second.frames[1].get_by_text("No endpoints yet")).to_be_visible()
    press(frame, "Add endpoint")
    expect(frame.get_by_role("status")).to_contain_text("Endpoint added")


def test_on_a_phone_a_customer_finds_an_order_selects_all_resends_and_reads_the_outcome(
    new_page, customer, sink
):
    hook = sink.hook(404)
    customer.endpoint(sink.hook(404))
    customer.emit(references=["order-1002"])
    failing(customer, hook, 2, references=["order-1001"])
    page = open_portal(
        new_page(viewport={"width": 375, "height": 667}, is_mobile=True, has_touch=True), customer
    )
    page.get_by_role("searchbox").fill("1001")
    press(page, "Search")
    follow(page, "See the deliveries of order-1001")
    page.get_by_label("Select all on this page").tap()
    press(page, "Resend selected")
    press(page, "Resend 4 deliveries")
    expect(page.get_by_text("2 delivered, 2 not delivered")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    follow(page, "Back to the log")
    expect(page.get_by_label("Reference", exact=True)).to_have_value("order-1001")
