"""Someone else acts, and the page refreshes while its reader is about to press a button."""

import threading

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from dispatcher.receiver import Router
from tests.pages.visitors import portal_link
from tests.receiver import handlers
from tests.receiver.harness import Harness


@pytest.fixture
def harness(tmp_path, monkeypatch):
    """An inbox with one dead letter, and its page on a real port."""
    with Harness(f"sqlite:///{tmp_path}/inbox.db", monkeypatch) as made:
        made.app.secret_key = "signs the forms' tokens"
        made.app.register_blueprint(made.receiver.inbox_page(lambda: True))
        made.send("dead", "refuse")
        made.drain(handlers.router)
        server = make_server("127.0.0.1", 0, made.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        made.url, made.dead = f"http://127.0.0.1:{server.port}/inbox/", made.inbox.get("dead").inbox_id
        yield made
        server.shutdown()
        server.server_close()


def point_at(page, name):
    page.get_by_role("button", name=name, exact=True).hover()


def click_there(page):
    page.mouse.down()
    page.mouse.up()


def declined_questions(page):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    return asked


@pytest.mark.slow
def test_two_people_replay_a_dead_letter_once(new_page, harness):
    fixed, page = Router(), new_page()
    fixed.on("*")(handlers.record)
    page.goto(f"{harness.url}events/{harness.dead}")
    point_at(page, "Replay")
    harness.inbox.replay_one(harness.dead)
    harness.drain(fixed)
    expect(page.get_by_role("heading", level=1)).to_contain_text("processed")
    with page.expect_navigation():
        click_there(page)
    harness.drain(fixed)
    assert harness.effects() == ["dead"]
    expect(page.get_by_text("their effects repeat")).to_be_visible()


@pytest.mark.parametrize("by", ["pointer", "keyboard"])
@pytest.mark.slow
def test_a_button_that_changes_while_it_is_aimed_at_asks_first(new_page, harness, by):
    page = new_page()
    asked = declined_questions(page)
    page.goto(harness.url)
    button = page.get_by_role("button", name="Pause stripe")
    button.hover() if by == "pointer" else button.focus()
    harness.inbox.pause("stripe")
    expect(page.get_by_text("stripe is paused")).to_be_visible()
    click_there(page) if by == "pointer" else page.keyboard.press("Enter")
    assert ["Resume stripe" in each for each in asked] == [True]
    assert harness.inbox.paused_sources() == ["stripe"]
    with page.expect_navigation():
        page.get_by_role("button", name="Resume stripe").click()
    assert (len(asked), harness.inbox.paused_sources()) == (1, [])


@pytest.mark.slow
def test_a_button_under_the_pointer_acts_on_what_its_reader_saw(new_page, customer, sink):
    customer.endpoint(hook := sink.hook(404))
    delivery, page = customer.delivery(event := customer.emit(), status="failed"), new_page()
    page.goto(portal_link(customer))
    page.goto(f"{customer.api.url}/portal/{customer.id}/deliveries/{delivery['id']}")
    point_at(page, "Resend")
    customer.api.post(f"/v1/deliveries/{delivery['id']}/resend")
    for attempt in customer.delivery(event, status="failed", attempt_count=2)["attempts"]:
        expect(page.locator(f"#{attempt['id']}")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_navigation():
        click_there(page)
    customer.settle()
    assert len(hook.requests) == 2


def test_a_page_goes_on_refreshing_after_the_customers_rate_limit_was_reached(new_page, customer, sink):
    customer.endpoint(sink.hook())
    page = new_page()
    page.goto(portal_link(customer))
    page.goto(log := f"{customer.api.url}/portal/{customer.id}/deliveries")
    page.route(f"{log}*", lambda route: route.fulfill(status=429))
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.unroute(f"{log}*")
    expect(page.locator(f"#{customer.delivery(customer.emit())['id']}")).to_be_visible()
