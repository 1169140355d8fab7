"""What is confirmed is what is sent, once, and its outcome is shown as it is."""

import csv
import html
import io
import re

import pytest

from tests.pages.outages import AN_HOUR, CAUSES, failures, new_portal, outcome
from tests.pages.visitors import failed_delivery, hidden_fields, link, listed, words
from tests.support.waiting import wait_for


@pytest.mark.parametrize("way", ["recover", "cause"])
def test_what_fails_after_the_count_is_not_sent(way, portal, staff_as, customer, sink):
    status = next(CAUSES)
    hook = sink.hook(status)
    endpoint, _ = failures(customer, hook, 2)
    customer.change(endpoint, status="paused")
    late = {each["id"] for each in customer.emit_many(9)}
    visitor, path = (
        (portal, "recover") if way == "recover" else (staff_as("support"), f"dead-letters/http_{status}")
    )
    asked = visitor.get(path, status="failed")
    assert "2 deliveries to send" in words(asked)
    customer.change(endpoint, status="active")
    customer.settle()
    hook.answer(200)
    outcome(visitor, visitor.post(path, **hidden_fields(asked)), "2 delivered, 0 not delivered")
    assert {each["event"] for each in customer.deliveries(status="failed")} == late
    [entry, *_] = customer.api.get("/v1/audit-log", customer=customer.id)["data"]
    action = "endpoint.recovered" if way == "recover" else "dead_letters.resent"
    assert (entry["action"], entry["after"]["count"]) == (action, 2)


def test_two_confirmations_of_the_same_rows_and_a_repeat_of_either_send_each_once(
    portal, staff_as, customer, sink
):
    hook, support = sink.hook(404), staff_as("support")
    _, ticked = failures(customer, hook, 3)
    hook.answer(200)
    ours, theirs = (hidden_fields(each.get("resend", delivery=ticked)) for each in (portal, support))
    first = portal.post("resend", **ours)
    customer.settle()
    second = words(support.post("resend", **theirs))
    assert "Delivered 3 delivered" in second
    assert "This recovery did not send 3 deliveries" in second
    assert portal.post("resend", **ours).url == first.url
    assert [each["attempt_count"] for each in customer.settle()] == [2, 2, 2]
    assert len(hook.requests) == 6


def test_a_second_confirmation_sends_what_the_first_did_not_get_through_and_a_repeat_nothing(
    portal, staff_as, customer, sink
):
    hook, support = sink.hook(404), staff_as("support")
    _, ticked = failures(customer, hook, 3)
    ours, theirs = (hidden_fields(each.get("resend", delivery=ticked)) for each in (portal, support))
    first = portal.post("resend", **ours)
    customer.settle()
    assert portal.post("resend", **ours).url == first.url
    hook.answer(200)
    outcome(support, support.post("resend", **theirs), "Delivered 3 delivered")
    assert "Not delivered 0 delivered" in words(portal.again(first))
    assert len(hook.requests) == 9


def test_an_old_confirmation_leaves_out_what_has_arrived_since(portal, customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, status="paused")
    customer.emit_many(2)
    asked = portal.get("resend", delivery=[each["id"] for each in customer.deliveries()])
    customer.change(endpoint, status="active")
    customer.settle()
    assert "0 of 2 deliveries queued again" in words(portal.post("resend", **hidden_fields(asked)))
    assert [each["replay"] for each in customer.deliveries()] == [None, None]


def test_an_endpoint_that_was_left_out_of_a_count_stays_out(stack, staff_as, customer, sink):
    status, other = next(CAUSES), stack.customer()
    disabled, _ = failures(other, sink.hook(status), 2)
    other.change(disabled, status="disabled")
    failures(customer, sink.hook(status, 200), 1)
    support, path = staff_as("support"), f"dead-letters/http_{status}"
    asked = support.get(path)
    other.change(disabled, status="active")
    outcome(support, support.post(path, **hidden_fields(asked)), "1 delivered, 0 not delivered")
    assert [each["attempt_count"] for each in other.settle()] == [1, 1]


def test_a_resend_during_an_attempt_is_refused_and_says_so(portal, customer, sink):
    hook = sink.hook(404, 200)
    _, [delivery_id] = failures(customer, hook, 1)
    button = hidden_fields(portal.get(f"deliveries/{delivery_id}"), "Resend")
    hook.hold()
    portal.post("resend", **button)
    hook.wait(2)
    page = portal.post("resend", **button)
    assert "It is being sent now. Nothing more was sent." in words(page)
    assert 'aria-disabled="true">Resend' in page.text
    assert "1 delivery cannot be resent. It is being sent now" in words(
        portal.get("resend", delivery=delivery_id)
    )
    hook.release()
    customer.settle()
    assert "It has been tried or changed since" in words(portal.post("resend", **button))
    assert [(each["attempt_count"], each["replay"]) for each in customer.deliveries()] == [(2, None)]


def test_replays_that_fail_are_retried_counted_as_failed_and_found(portal, customer, sink):
    hook = sink.hook()
    _, replayed = failures(customer, hook, 3)
    hook.answer(500)
    page = portal.post("recover", **hidden_fields(portal.get("recover", include="succeeded")))
    page = outcome(portal, page, "Not delivered 0 delivered, 3 not delivered")
    assert (
        listed(portal.get(link(page, "3 not delivered")))
        == listed(portal.get("deliveries", replay="failed"))
        == replayed
    )
    assert len(hook.requests) == 3 + 3 * 4


def test_a_recovery_counts_what_arrived_and_links_to_the_rest(portal, customer, sink):
    hook = sink.hook(404)
    failures(customer, hook, 10)
    hook.answer(200, 404)
    page = portal.post("recover", **hidden_fields(portal.get("recover")))
    page = outcome(portal, page, "Partly delivered 1 delivered, 9 not delivered")
    assert listed(portal.get(link(page, "9 not delivered"))) == [
        each["id"] for each in customer.deliveries(status="failed")
    ]
    recovery = customer.api.get(f"/v1/recoveries/{page.url.rpartition('=')[2]}")
    assert [recovery[name] for name in ("succeeded", "failed", "pending")] == [1, 9, 0]


def test_the_logs_filters_are_kept_through_a_resend_and_by_recover(portal, customer, sink):
    customer.endpoint(sink.hook(404))
    for kind, order in [("a.x", "one"), ("a.x", "two"), ("a.y", "one"), ("b", "one")]:
        customer.emit(kind, references=[order])
    customer.settle()
    log = portal.get("deliveries", type="a.x", reference="one", status="failed")
    asked = portal.get(link(log, "Recover…"))
    assert "1 delivery to send" in words(asked)
    assert "when the event was made" in words(asked)
    assert "3 deliveries to send" in words(portal.get("recover", types="a.*, c"))
    [back] = re.findall(r'name="back" value="([^"]*)"', log.text)
    ticked = portal.get("resend", delivery=listed(log), back=html.unescape(back))
    for path, page in (("recover", asked), ("resend", ticked)):
        returned = link(portal.post(path, **hidden_fields(page)), "Back to the log")
        assert set(returned.partition("?")[2].split("&")) == {"type=a.x", "reference=one", "status=failed"}


@pytest.mark.slow
def test_waiting_deliveries_can_be_sent_now_once_the_server_is_fixed(slow_retries, sink):
    (customer, portal), hook = new_portal(slow_retries), sink.hook(502)
    endpoint = customer.endpoint(hook)
    customer.emit_many(60)
    wait_for(lambda: customer.reread(endpoint)["hold_reason"] == "circuit_open")
    customer.change(endpoint, status="paused")
    wait_for(lambda: not any(each["busy"] for each in customer.deliveries()))
    asked = portal.get("recover")
    assert "Send the 60 waiting deliveries now" in words(asked)
    hook.answer(200)
    page = portal.post("recover", **hidden_fields(asked))
    assert "0 delivered, 0 not delivered, 60 waiting" in words(page)
    assert customer.change(endpoint, status="active")["hold_reason"] is None
    outcome(portal, page, "Delivered 60 delivered")


def test_during_a_hold_the_page_says_why_a_resend_or_test_waits_and_offers_to_lift_it(slow_retries, sink):
    (customer, portal), hook = new_portal(slow_retries), sink.hook(AN_HOUR, 200)
    endpoint, event = customer.endpoint(hook), customer.emit()
    delivery = customer.delivery(event, attempt_count=1)
    assert "resend" not in customer.verdicts(event)[0]["next_step"]
    for page in (
        portal.post("resend", delivery=delivery["id"]),
        portal.post(f"endpoints/{endpoint['id']}/test"),
    ):
        assert "Held: the endpoint asked us to wait" in words(page)
        assert 'role="status"' not in page.text
    asked = portal.get(link(page, "Send the waiting ones now"))
    outcome(portal, portal.post("recover", **hidden_fields(asked)), "2 delivered")
    assert len(hook.requests) == 3


def test_a_new_url_does_not_wait_for_the_old_ones_hour(slow_retries, sink):
    customer = slow_retries.customer()
    endpoint, event = customer.endpoint(sink.hook(AN_HOUR)), customer.emit()
    customer.delivery(event, attempt_count=1)
    customer.change(endpoint, url=sink.hook().url)
    customer.delivery(event, status="succeeded")


def test_history_names_the_url_that_was_tried(portal, staff_as, customer, sink):
    names, new = failed_delivery(customer, sink), sink.hook().url
    old = customer.deliveries()[0]["url"]
    customer.change({"id": names["endpoint_id"]}, url=new, status="paused")
    untried = customer.emit()
    assert [each["url"] for each in customer.deliveries()] == [new, old]
    assert customer.verdicts(untried)[0]["url"] == new
    page = staff_as("viewer").get(f"customers/{customer.id}/events/{names['event_id']}")
    assert (page.text.count(old), page.text.count(new)) == (3, 0)
    assert [row["url"] for row in csv.DictReader(io.StringIO(portal.get("deliveries.csv").text))] == [
        new,
        old,
    ]


def test_an_endpoint_that_is_added_again_recovers_what_it_missed_and_no_more(portal, customer, sink):
    hook = sink.hook(200, 404)
    old = customer.endpoint(hook)
    customer.delivery(customer.emit(), status="succeeded")
    failed = customer.emit()
    customer.settle()
    customer.api.delete(f"/v1/endpoints/{old['id']}")
    between = customer.emit()
    customer.endpoint(hook)
    hook.answer(200)
    log = portal.get("deliveries", endpoint=old["id"])
    assert f"{hook.url} (deleted)" in words(log)
    assert (len(listed(log)), log.text.count('"tag">deleted')) == (2, 2)
    assert "2 deliveries to send" in words(portal.get("recover"))
    asked = portal.get(link(portal.get(f"events/{failed['id']}"), "Recover it there"))
    outcome(portal, portal.post("recover", **hidden_fields(asked)), "2 delivered")
    assert sorted(hook.event_ids[2:]) == [failed["id"], between["id"]]


def test_dead_letters_are_dismissed_by_row_and_by_cause_even_at_a_deleted_endpoint(
    portal, staff_as, customer, sink
):
    status, support = next(CAUSES), staff_as("support")
    endpoint, [first, *_] = failures(customer, sink.hook(status), 3)
    customer.api.delete(f"/v1/endpoints/{endpoint['id']}")
    asked = portal.get("resend", delivery=first, dismiss="yes")
    assert "1 of 1 delivery dismissed" in words(portal.post("resend", **hidden_fields(asked)))
    assert "when its failure was dismissed" in words(portal.get(f"deliveries/{first}"))
    path = f"dead-letters/http_{status}"
    assert "0 deliveries to send" in words(support.get(path))
    support.post(path, **hidden_fields(support.get(path, dismiss="yes"), "Dismiss 2 deliveries"))
    assert {(each["status"], each["cause"]) for each in customer.deliveries()} == {("cancelled", "dismissed")}
    assert f"dead-letters/http_{status}" not in support.get().text
    actions = [each["action"] for each in customer.api.get("/v1/audit-log", customer=customer.id)["data"]]
    assert actions[:2] == ["dead_letters.dismissed", "delivery.dismissed"]


def test_events_that_were_never_sent_are_counted_again_if_the_subscription_changes(portal, customer, sink):
    customer.emit("secret.x")
    customer.emit("a.x")
    endpoint = customer.endpoint(sink.hook(), event_types=["a.x"])
    asked = portal.get("recover", include="unrouted")
    customer.change(endpoint, event_types=None)
    assert "Count again" in words(portal.post("recover", 409, **hidden_fields(asked)))
    assert customer.deliveries() == []


def test_an_old_count_lifts_no_hold_that_it_did_not_show(slow_retries, sink):
    customer, portal = new_portal(slow_retries)
    endpoint, _ = failures(customer, sink.hook(404, AN_HOUR), 1)
    asked = portal.get("recover")
    customer.delivery(customer.emit(), attempt_count=1)
    portal.post("recover", **hidden_fields(asked))
    assert customer.reread(endpoint)["hold_reason"] == "retry_after"


def test_a_replay_that_waits_is_sent_now_like_any_other(slow_retries, sink):
    customer, portal = new_portal(slow_retries)
    customer.endpoint(sink.hook(200, AN_HOUR, 200))
    event = customer.emit()
    customer.api.post(
        f"/v1/deliveries/{customer.delivery(event, status='succeeded')['id']}/resend", {"why": "x"}
    )
    customer.delivery(event, attempt_count=2)
    portal.post("recover", **hidden_fields(portal.get("recover"), "Send the 1 waiting delivery now"))
    customer.delivery(event, replay="succeeded")


def test_a_later_resend_does_not_rewrite_an_outcome(portal, customer, sink):
    _, [delivery_id] = failures(customer, sink.hook(404, 200, 404), 1)
    page = outcome(portal, portal.post("recover", **hidden_fields(portal.get("recover"))), "1 delivered")
    customer.api.post(f"/v1/deliveries/{delivery_id}/resend")
    wait_for(lambda: customer.deliveries(replay="failed"))
    assert listed(portal.get(link(portal.again(page), "1 delivered"))) == [delivery_id]


def test_an_old_button_neither_resends_what_was_dismissed_nor_cancels_what_was_resent(portal, customer, sink):
    endpoint, [delivery_id] = failures(customer, sink.hook(404), 1)
    path = f"deliveries/{delivery_id}"
    resend = hidden_fields(portal.get(path), "Resend")
    customer.api.post(f"/v1/{path}/dismiss")
    assert "Nothing more was sent" in words(portal.post("resend", **resend))
    customer.change(endpoint, status="paused")
    customer.api.post(f"/v1/{path}/resend")
    cancel = hidden_fields(portal.get(path), "Cancel delivery")
    for action in ("cancel", "resend"):
        customer.api.post(f"/v1/{path}/{action}")
    assert "it was not cancelled" in words(portal.post(f"{path}/cancel", 409, **cancel))
