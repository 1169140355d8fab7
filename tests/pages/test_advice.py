"""What a page advises fits the cause, and what it leaves out or sets off is said."""

import re

import pytest

from dispatcher.common import clock
from dispatcher.contract import times
from tests.pages.outages import AN_HOUR, CAUSES, badges, failures, new_portal, outcome
from tests.pages.visitors import hidden_fields, link, listed, words
from tests.support.waiting import wait_for

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


def held(slow_retries, sink, count):
    """One delivery got Retry-After, and the others were never tried."""
    (customer, portal), hook = new_portal(slow_retries), sink.hook(AN_HOUR, 200)
    endpoint = customer.endpoint(hook)
    customer.delivery(customer.emit(), attempt_count=1)
    customer.emit_many(count - 1, type="order.paid")
    return customer, portal, endpoint


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("code", "Correct the endpoint's transformation"),
        ("secret", "Check the endpoint's OAuth2 settings"),
        ("server", "Look in your server's log"),
    ],
)
def test_the_endpoint_the_verdict_and_the_api_advise_by_the_cause(cause, advice, slow_retries, sink):
    customer, portal = new_portal(slow_retries)
    settings = {
        "code": {"transformation": {"code": "function handler(webhook) { return webhook.no.such }"}},
        "secret": {"oauth2": {"token_url": sink.hook(401).url, "client_id": "a", "client_secret": "wrong"}},
    }
    endpoint, event = customer.endpoint(sink.hook(500), **settings.get(cause, {})), customer.emit()
    customer.delivery(event, attempt_count=1)
    assert advice in words(portal.get(f"endpoints/{endpoint['id']}"))
    assert advice in customer.verdicts(event)[0]["next_step"]
    assert advice in customer.api.get(f"/v1/endpoints/{endpoint['id']}/stats")["health"]["next_step"]


def test_a_resends_confirmation_names_the_url_that_it_will_go_to(portal, customer, sink):
    old, new = sink.hook(404), sink.hook()
    endpoint, ticked = failures(customer, old, 2)
    customer.change(endpoint, url=new.url)
    asked = portal.get("resend", delivery=ticked)
    assert f"2 to {new.url}" in words(asked)
    assert old.url.partition("://")[2] not in asked.text
    assert f"The endpoint\u2019s URL is {new.url}" in words(portal.get(f"deliveries/{ticked[0]}"))


def test_a_verdict_names_the_id_that_the_request_had(customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, batch={"max_events": 2, "max_wait": 60})
    batched = customer.emit_many(2)
    customer.settle()
    customer.change(endpoint, batch=None)
    alone = customer.emit()
    customer.settle()
    customer.change(endpoint, batch={"max_events": 2})
    batch_id, event_id = hook.event_ids
    assert batch_id.startswith("bat_")
    for event, sent in zip([*batched, alone], [batch_id, batch_id, event_id], strict=True):
        assert f"webhook-id {sent}." in customer.verdicts(event)[0]["next_step"]


def test_during_an_outage_failed_and_recover_mention_what_is_retrying(slow_retries, sink):
    customer, portal = new_portal(slow_retries)
    endpoint = customer.endpoint(sink.hook(503))
    for event in customer.emit_many(3):
        customer.delivery(event, attempt_count=1)
    log = portal.get("deliveries", status="failed")
    assert "3 deliveries are waiting or retrying" in words(log)
    assert len(listed(portal.get(link(log, "See the waiting deliveries")))) == 3
    asked = portal.get(link(log, "Recover…"))
    assert "0 deliveries to send" in words(asked)
    assert "This leaves out 3 deliveries that are waiting or retrying" in words(asked)
    assert "3 deliveries to send" in words(portal.get(link(asked, "Include waiting deliveries")))
    page = words(portal.get(f"endpoints/{endpoint['id']}"))
    assert "Failed deliveries 0 no longer retried" in page
    assert not re.search(r"\d failed|\bGets\b|\bPace\b|\bLive\b", page)


def test_sending_some_held_deliveries_says_that_it_releases_the_others(slow_retries, sink):
    customer, portal, _ = held(slow_retries, sink, 6)
    assert "also releases" not in words(portal.get("recover"))
    asked = portal.get("recover", types="invoice.*")
    assert "1 delivery to send" in words(asked)
    assert "also releases its 5 other waiting deliveries" in words(asked)
    outcome(portal, portal.post("recover", **hidden_fields(asked)), "1 delivered")
    assert {each["state"] for each in customer.settle()} == {"delivered"}


def test_a_delivery_has_one_state_and_at_most_one_next_time_which_is_ahead(slow_retries, sink):
    customer, portal, _ = held(slow_retries, sink, 2)
    untried, tried = customer.deliveries()
    assert [label for _, label in badges(portal.get("deliveries").text)] == ["Held", "Retrying"]
    for delivery, label in ((untried, "Held"), (tried, "Retrying")):
        assert badges(portal.get(f"events/{delivery['event']}").text) == [("wait", label)]
        page = portal.get(f"deliveries/{delivery['id']}")
        assert badges(page.text)[0] == ("wait", label)
        [said] = re.findall(f"(?:next at|until|Next attempt) ({_TIME})", words(page))
        due = times.parse(delivery["next_attempt_at"], "due")
        assert said == times.exact(due)
        assert due > clock.now()


def test_a_count_of_failed_deliveries_says_why_it_leaves_each_out(stack, staff_as, sink):
    status, support = next(CAUSES), staff_as("support")
    everyone = [stack.customer() for _ in range(4)]
    made = [failures(each, sink.hook(status), count)[0] for count, each in enumerate(everyone, 1)]
    stack.api.delete(f"/v1/events/{everyone[0].deliveries()[0]['event']}/data")
    everyone[1].change(made[1], status="disabled")
    stack.api.delete(f"/v1/endpoints/{made[2]['id']}")
    everyone[3].change(made[3], event_types=["other"])
    page = words(support.get(f"dead-letters/http_{status}"))
    for said in (
        "0 deliveries to send",
        "1 delivery is left out. The event's payload was erased",
        f"2 deliveries are left out. The endpoint is disabled. Enable it first. {made[1]['url']}",
        "3 deliveries are left out. The endpoint was deleted",
        "4 deliveries are left out. The endpoint's event types",
    ):
        assert said in page


def test_a_held_delivery_is_explained_without_our_own_words(slow_retries, sink):
    customer = slow_retries.customer()
    customer.endpoint(sink.hook(502), max_concurrency=1)
    customer.emit_many(30)
    event = customer.emit()
    [verdict] = wait_for(lambda: [each for each in customer.verdicts(event) if each["code"] == "held"])
    assert "We send one at a time to see whether the endpoint has recovered" in verdict["summary"]
    assert verdict["next_step"].startswith("Look in your server's log")
