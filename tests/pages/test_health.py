"""Every page and the API give an endpoint the same health, and the overview ranks customers by it."""

import re

import pytest

from tests.pages.outages import AN_HOUR, shown_health, skip_the_wait
from tests.pages.visitors import staff_visitor, words
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_customers_are_ranked_by_trouble_of_any_kind(start_stack, sink):
    stack = start_stack()
    limited, paused, refusing, small, large, well = everyone = [stack.customer() for _ in range(6)]
    limited.endpoint(sink.hook(), rate_limit=0.01)
    paused.endpoint(sink.hook(), status="paused")
    for each in (limited, paused):
        each.emit_many(7)
    wait_for(lambda: limited.deliveries(status="succeeded"))
    hook = sink.hook(422)
    endpoint = refusing.endpoint(hook)
    refusing.emit_many(40)
    refusing.settle()
    hook.answer(200)
    well.endpoint(sink.hook(404, 200))
    for each, count in ((small, 1), (large, 21), (refusing, 0), (well, 0), (well, 0)):
        for _ in range(count):
            each.endpoint(sink.hook(404))
        each.emit()
        each.settle()

    support = staff_visitor(stack)
    overview = support.get()
    ranked = [each.id for each in (large, small, refusing, paused, limited)]
    assert re.findall(r'<tr id="customer-([^"]+)"', overview.text) == ranked
    assert endpoint["url"] in words(overview)
    listing = words(support.get("customers"))
    for reason in (
        "The endpoint answered 404 Not Found.",
        "40 of its latest 41 deliveries have failed or are retrying.",
        "7 deliveries are waiting until it is resumed.",
        "6 deliveries are waiting behind its rate limit of 0.01 a second.",
    ):
        assert reason in words(overview)
        assert reason in listing
    assert [f"Healthy {each.id}" in listing for each in everyone] == [False] * 5 + [True]
    for path in ("", f"endpoints/{endpoint['id']}"):
        page = words(support.get(f"customers/{refusing.id}/{path}"))
        assert "Partly failing" in page
        assert "Healthy" not in page


@pytest.fixture(scope="module")
def support(slow_retries):
    return staff_visitor(slow_retries)


def failing_for_orders(request):
    return 500 if request.json["type"] == "order.paid" else 200


def emit_in_turn(customer, types):
    for each in types:
        customer.delivery(customer.emit(each), attempt_count=1)


@pytest.mark.slow
def test_an_endpoint_that_fails_for_one_type_is_in_trouble(slow_retries, support, sink):
    customer = slow_retries.customer()
    endpoint = customer.endpoint(sink.hook(failing_for_orders))
    emit_in_turn(customer, ["order.paid", "order.paid", "user.created"] * 3)
    assert shown_health(support, customer, endpoint) == {"Partly failing"}
    assert "6 of its latest 9 deliveries have failed or are retrying. It answered 500" in words(support.get())


def test_a_few_that_keep_failing_among_many_that_arrive_are_trouble_too(slow_retries, support, sink):
    customer = slow_retries.customer()
    endpoint = customer.endpoint(sink.hook(failing_for_orders))
    emit_in_turn(customer, ["order.paid"] * 3 + ["user.created"] * 5)
    assert shown_health(support, customer, endpoint) == {"Healthy"}
    skip_the_wait(slow_retries, endpoint)
    wait_for(lambda: [each["attempt_count"] for each in customer.deliveries(status="pending")] == [2] * 3)
    emit_in_turn(customer, ["user.created"])
    assert shown_health(support, customer, endpoint) == {"Partly failing"}


@pytest.mark.parametrize(
    ("answer", "change", "label"),
    [
        (502, {}, "Failing"),
        (AN_HOUR, {}, "Held"),
        (410, {}, "Disabled"),
        (200, {"status": "disabled"}, "Disabled"),
        (200, {"status": "paused"}, "Paused"),
        (502, {"status": "paused"}, "Paused"),
    ],
)
def test_each_kind_of_trouble_has_one_name(answer, change, label, slow_retries, support, sink):
    customer = slow_retries.customer()
    endpoint = customer.endpoint(sink.hook(answer))
    customer.emit_many(8)
    wait_for(lambda: {"waiting", "sending"}.isdisjoint(each["state"] for each in customer.deliveries()))
    customer.change(endpoint, **change)
    assert shown_health(support, customer, endpoint) == {label}
