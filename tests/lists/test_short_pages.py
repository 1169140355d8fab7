"""A search that stops early says so, and everything that promises a whole list goes on to its end."""

import csv
import threading
from types import SimpleNamespace

import pytest
from werkzeug.serving import make_server

from dispatcher.client import Client
from dispatcher.db import paging, windows
from dispatcher.engine import audit
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events import lookups
from dispatcher.web.app import create_app
from tests.pages.visitors import Visitor, link, listed, new_account, portal_link, words
from tests.support.api import Api
from tests.support.stack import ADMIN_KEY


@pytest.fixture(scope="module")
def url(stack):
    """Of the application in this process, where its windows can be made small."""
    server = make_server("127.0.0.1", 0, create_app(stack.services), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def rare(customer, sink, monkeypatch):
    """The ids of the only two events on a channel, newest first, each far from any end of the log."""
    monkeypatch.setattr(windows, "SIZES", (2, 2))
    customer.endpoint(sink.hook(), status="paused")
    found = []
    for _ in range(2):
        customer.emit_many(60)
        found.insert(0, customer.emit(channels=["rare"])["id"])
    customer.emit_many(60)
    return found


@pytest.fixture
def portal(stack, customer, url):
    visitor = Visitor(SimpleNamespace(url=url))
    visitor.open(portal_link(customer).replace(stack.url, url))
    return visitor


def test_the_api_says_how_far_it_searched_and_that_its_count_is_partial(url, customer, rare):
    api = Api(url, ADMIN_KEY)
    newest = api.get("/v1/events", customer=customer.id, limit=7)["data"]
    page = api.get("/v1/events", customer=customer.id, channel="rare", limit=2, with_count="true")
    assert (page["data"], page["count"], page["count_is_partial"]) == ([], 0, True)
    assert page["next_cursor"]
    assert page["searched_to"] == newest[-1]["created_at"]
    whole = api.get("/v1/events", customer=customer.id, channel="rare", limit=250, with_count="true")
    assert (whole["count"], whole.keys()) == (2, {"data", "next_cursor", "count"})


@pytest.mark.parametrize("name", ["deliveries", "events"])
def test_a_page_offers_to_search_further_until_the_end(portal, rare, name):
    pages = [portal.get(name, channel="rare")]
    assert "No match so far. This page searched back to" in words(pages[0])
    assert "in all" not in words(pages[0])
    assert "Auto-refresh" not in pages[0].text
    while "Search further" in pages[-1].text:
        pages.append(portal.get(link(pages[-1], "Search further")))
    assert [sum(f'title="{each}"' in page.text for page in pages) for each in rare] == [1, 1]
    assert "There may be more matches." in words(pages[1])
    assert "At least 1" in words(pages[1])
    assert "No more matches" in words(pages[-1])
    assert not [page for page in pages if "matches Clear the filters" in words(page)]


def test_a_page_that_leads_back_searches_forward(portal, rare):
    page = portal.get("deliveries", channel="rare", cursor=paging.OLDEST)
    assert "No match so far. This page searched forward to" in words(page)
    assert len(listed(portal.get(link(page, "Search further")))) == 1


def test_the_client_and_the_export_go_on_past_empty_pages(url, portal, customer, rare, monkeypatch):
    monkeypatch.setattr("dispatcher.client.calls._PAGE_SIZE", 20)
    monkeypatch.setattr("dispatcher.web.api.exports.MOST_AT_ONCE", 20)
    with Client(url, ADMIN_KEY) as client:
        assert [each.id for each in client.list_events(customer=customer.id, channel="rare")] == rare
        assert [each.event for each in client.list_deliveries(customer=customer.id, channel="rare")] == rare
    exported = portal.get("deliveries.csv", channel="rare").content.decode("utf-8-sig")
    assert [row["event"] for row in csv.DictReader(exported.splitlines())] == rare


def test_svixs_list_is_not_done_until_its_end_in_either_direction(url, customer, rare):
    def follow(onward, **start):
        pages = [Api(url, ADMIN_KEY).get(f"/api/v1/app/{customer.id}/msg", channel="rare", limit=20, **start)]
        return pages if pages[0]["done"] else pages + follow(onward, iterator=pages[0][onward])

    pages = follow("iterator")
    assert pages[0]["data"] == []
    assert [each["id"] for page in pages for each in page["data"]] == rare
    last = [page for page in pages if page["data"]][-1]
    back = follow("prevIterator", iterator=last["prevIterator"])
    assert [each["id"] for page in back for each in page["data"]] == rare[:1]


def test_the_audit_log_says_how_far_it_searched(stack, url, customer, monkeypatch):
    monkeypatch.setattr(windows, "SIZES", (1,))
    with stack.services.database.write() as connection:
        for number in range(120):  # Neither filter's index is short, and no entry meets both.
            owner, action = (customer.id, "did.one") if number % 2 else (None, "did.other")
            audit.record(connection, SYSTEM, action, customer=owner)
    staff = Visitor(SimpleNamespace(url=url))
    staff.sign_in(new_account(stack))
    assert "No match so far" in words(staff.get("audit-log", customer=customer.id, action="did.other"))


def test_a_cursor_shows_no_row_of_another_customer(stack, url, customer, rare):
    """The type's index gets furthest, and holds the other's rows."""
    other, api = stack.customer(), Api(url, stack.api_with("customer", customer.id).key)
    kind = f"{other.id}.shared"
    others = other.emit_many(10, type=kind)
    customer.emit_many(10)
    page = api.get("/v1/events", type=kind, limit=1)
    assert page["next_cursor"]
    assert page["searched_to"] not in [each["created_at"] for each in others]


def test_a_reference_that_others_have_used_much_is_still_found(stack, portal, customer, rare, monkeypatch):
    monkeypatch.setattr(lookups, "_REFERRING_EVENTS", 1)
    reference = f"shared-{customer.id}"
    customer.emit(references=[reference])
    customer.emit_many(60)
    stack.customer().emit_many(60, references=[reference])
    for newest in (100, 1):  # Whether or not the customer's own newest events tell that it has the reference.
        monkeypatch.setattr(lookups, "_NEWEST_EVENTS", newest)
        found = portal.get("search", q=reference)
        assert "No match so far" in words(found)
        further = portal.get(link(found, "Search further in the events"))
        assert reference in words(portal.get(link(further, "Search further"))).partition("Accepted")[2]


def test_the_log_suggests_only_the_types_on_its_page(stack, portal, customer, sink):
    stack.api.call("PUT", f"/v1/event-types/{customer.id}.unused", {"description": "Never sent."})
    customer.endpoint(sink.hook(), status="paused")
    customer.emit("on.page")
    assert '<datalist id="types"><option>on.page</option></datalist>' in portal.get("deliveries").text
