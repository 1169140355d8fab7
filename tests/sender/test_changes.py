"""What changes a delivery: resend, recover, cancel, and its endpoint or payload going away."""

import pytest

from tests.support.sink import Answer
from tests.support.waiting import wait_for

LONG_AGO = "2020-01-01T00:00:00Z"


def act(customer, delivery, action, expect=202):
    return customer.api.post(f"/v1/deliveries/{delivery['id']}/{action}", expect=expect)


def recover(customer, endpoint, expect=202, **fields):
    return customer.api.post(
        f"/v1/endpoints/{endpoint['id']}/recover", {"since": LONG_AGO, **fields}, expect=expect
    )


def triggers(delivery):
    return [attempt["trigger"] for attempt in delivery["attempts"]]


def test_a_resend_starts_a_fresh_schedule_and_keeps_the_earlier_attempts(customer, sink):
    customer.endpoint(sink.hook(*[500] * 7, 200))
    event = customer.emit()
    assert act(customer, customer.delivery(event, status="failed"), "resend")["status"] == "pending"
    delivery = customer.delivery(event, status="succeeded")
    assert triggers(delivery) == ["first", *["retry"] * 3, "resend", *["retry"] * 3]
    assert delivery["attempts"][4]["actor"] == "key:DISPATCHER_API_KEY"


def test_a_resent_success_stays_one_while_its_replay_is_retried(customer, sink):
    customer.endpoint(sink.hook(200, 500, 200, 500))
    event = customer.emit()
    first = customer.delivery(event, status="succeeded", replay=None)
    assert act(customer, first, "resend")["replay"] == "pending"
    assert triggers(customer.delivery(event, replay="succeeded")) == ["first", "resend", "retry"]
    act(customer, first, "resend")
    delivery = customer.delivery(event, replay="failed", attempt_count=7, next_attempt_at=None)
    assert (delivery["status"], delivery["finished_at"]) == ("succeeded", first["finished_at"])
    assert (
        "The last replay did not arrive, because the endpoint answered 500"
        in customer.verdicts(event)[0]["summary"]
    )


def test_resends_wait_for_a_pause_and_merge(customer, sink):
    endpoint = customer.endpoint(sink.hook(400, 200))
    event = customer.emit()
    delivery = customer.delivery(event, status="failed")
    customer.change(endpoint, status="paused")
    for _ in range(3):
        act(customer, delivery, "resend")
    assert customer.verdicts(event)[0]["code"] == "paused"
    customer.change(endpoint, status="active")
    assert triggers(customer.delivery(event, status="succeeded", next_attempt_at=None)) == ["first", "resend"]


@pytest.mark.parametrize("first_answer", [200, 400])
def test_resends_during_an_attempt_make_one_follow_it(customer, sink, first_answer):
    hook = sink.hook(first_answer, 200).hold()
    customer.endpoint(hook)
    event = customer.emit()
    hook.wait()
    for _ in range(2):
        act(customer, customer.delivery(event), "resend")
    hook.release()
    assert triggers(customer.delivery(event, status="succeeded", next_attempt_at=None)) == ["first", "resend"]
    assert hook.most_in_flight == 1


STOPS = {
    "cancelled": lambda customer, endpoint, event: act(customer, customer.delivery(event), "cancel"),
    "endpoint_disabled": lambda customer, endpoint, event: customer.change(endpoint, status="disabled"),
    "endpoint_deleted": lambda customer, endpoint, event: customer.api.delete(
        f"/v1/endpoints/{endpoint['id']}"
    ),
    "payload_erased": lambda customer, endpoint, event: customer.api.delete(f"/v1/events/{event['id']}/data"),
}


def stopped_status(cause):
    return "skipped" if cause == "endpoint_disabled" else "cancelled"


@pytest.mark.parametrize("cause", STOPS)
def test_a_pending_delivery_is_stopped_with_its_cause(customer, sink, cause):
    endpoint = customer.endpoint(sink.hook(), status="paused")
    event = customer.emit()
    STOPS[cause](customer, endpoint, event)
    delivery = customer.delivery(event)
    assert (delivery["status"], delivery["cause"], delivery["next_attempt_at"]) == (
        stopped_status(cause),
        cause,
        None,
    )
    assert customer.verdicts(event)[0]["code"] == stopped_status(cause)
    if cause != "cancelled":
        assert act(customer, delivery, "resend", expect=409)["code"] == cause


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("cause", STOPS)
def test_an_attempt_in_flight_is_logged_and_a_2xx_wins(customer, sink, cause, status):
    hook = sink.hook(Answer(status, b"echo")).hold()
    endpoint = customer.endpoint(hook)
    event = customer.emit()
    hook.wait()
    STOPS[cause](customer, endpoint, event)
    hook.release()
    delivery = customer.delivery(event, attempt_count=1)
    assert delivery["status"] == ("succeeded" if status == 200 else stopped_status(cause))
    assert delivery["next_attempt_at"] is None
    assert delivery["attempts"][0]["response_body"] == (None if cause == "payload_erased" else "echo")


def test_a_finished_delivery_cannot_be_cancelled(customer, sink):
    customer.endpoint(sink.hook())
    delivery = customer.delivery(customer.emit(), status="succeeded")
    assert act(customer, delivery, "cancel", expect=409)["code"] == "not_pending"


def test_erasing_removes_the_payload_and_responses_but_not_the_history(api, customer, sink):
    customer.endpoint(sink.hook(Answer(200, b"echo")))
    event = customer.emit(idempotency_key="k")
    customer.delivery(event, status="succeeded")
    api.delete(f"/v1/events/{event['id']}/data", expect=204)
    erased = api.get(f"/v1/events/{event['id']}")
    assert erased["data"] is None
    assert erased["erased_at"]
    [attempt] = customer.delivery(event, status="succeeded")["attempts"]
    assert (attempt["status_code"], attempt["response_body"], attempt["response_headers"]) == (
        200,
        None,
        None,
    )
    assert customer.emit(idempotency_key="k")["id"] == event["id"]


@pytest.mark.slow
def test_enabling_resends_nothing_and_recovering_does(customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, status="paused")
    missed = customer.emit_many(600)
    customer.change(endpoint, status="disabled")
    missed.append(customer.emit())
    assert recover(customer, endpoint, expect=409)["code"] == "endpoint_disabled"
    customer.change(endpoint, status="active")
    later = customer.emit()
    customer.settle()
    assert hook.event_ids == [later["id"]]
    assert (
        recover(customer, endpoint, dry_run=True)["count"]
        == len(customer.deliveries(status="skipped"))
        == 601
    )

    recovery = recover(customer, endpoint)
    wait_for(lambda: customer.api.get(f"/v1/recoveries/{recovery['id']}")["finished_at"])
    assert customer.api.get(f"/v1/recoveries/{recovery['id']}")["done"] == recovery["count"] == 601
    customer.settle()
    assert sorted(hook.event_ids[1:]) == sorted(event["id"] for event in missed)
    assert triggers(customer.delivery(missed[0])) == ["recover"]


def test_recovery_chooses_by_time_type_and_status(customer, sink):
    hook = sink.hook(400)
    endpoint = customer.endpoint(hook, event_types=["a.*", "A.*", "b"])
    early = customer.emit("a.one")
    wanted, _, _, unrouted = (customer.emit(name) for name in ("a.two", "A.two", "b", "c"))
    late = customer.emit("a.three")
    customer.settle()
    hook.answer(200)
    window = {"since": wanted["created_at"], "until": late["created_at"]}
    assert recover(customer, endpoint, types=["a.*"], **window)["count"] == 1
    customer.delivery(wanted, status="succeeded")
    assert recover(customer, endpoint, include=["succeeded"])["count"] == 1
    customer.delivery(wanted, attempt_count=3)

    assert recover(customer, endpoint, include=["unrouted"])["count"] == 0
    customer.change(endpoint, event_types=None)
    assert recover(customer, endpoint, include=["unrouted"])["count"] == 1
    assert triggers(customer.delivery(unrouted, status="succeeded")) == ["recover"]
    assert customer.delivery(early)["attempt_count"] == 1


@pytest.mark.slow
def test_a_recovery_goes_on_after_every_process_was_killed(start_stack, sink):
    stack = start_stack(workers=0)
    customer, hook = stack.customer(), sink.hook()
    events = customer.emit_many(120)
    endpoint = customer.endpoint(hook, ordered=True, filter=[{"path": "n", "op": "gte", "value": 10}])
    recovery = recover(customer, endpoint, include=["unrouted"])
    assert recovery["done"] < recovery["count"] == 110
    stack.web.kill()
    stack.add_workers()
    assert [request.event_id for request in hook.wait(110)] == [event["id"] for event in events[10:]]


def test_a_410_from_an_earlier_url_disables_nothing(customer, sink):
    old, new = sink.hook(410).hold(), sink.hook()
    endpoint = customer.endpoint(old)
    event = customer.emit()
    old.wait()
    customer.change(endpoint, url=new.url)
    old.release()
    customer.delivery(event, status="failed")
    assert customer.reread(endpoint).items() >= {"status": "active", "failing_since": None}.items()


def test_a_change_reaches_deliveries_that_are_already_waiting(customer, sink):
    old, new = sink.hook(), sink.hook()
    endpoint = customer.endpoint(old, rate_limit=0.001)
    customer.emit_many(5)
    old.wait()
    customer.change(endpoint, url=new.url, rate_limit=None, headers={"X-New": "yes"})
    assert {request.headers["x-new"] for request in new.wait(4)} == {"yes"}


def test_unsubscribing_cancels_what_waits_of_that_type_even_in_flight(customer, sink):
    hook = sink.hook(500).hold()
    endpoint, unwanted = customer.endpoint(hook), customer.emit("invoice.paid")
    hook.wait()
    customer.change(endpoint, status="paused")
    kept = [customer.emit("order.made"), customer.api.post(f"/v1/endpoints/{endpoint['id']}/test")]
    customer.change(endpoint, event_types=["order.*"])
    hook.release()
    customer.delivery(
        unwanted, status="cancelled", cause="unsubscribed", attempt_count=1, next_attempt_at=None
    )
    assert "had changed to leave it out" in customer.verdicts(unwanted)[0]["summary"]
    assert [customer.delivery(each)["status"] for each in kept] == ["pending", "pending"]
