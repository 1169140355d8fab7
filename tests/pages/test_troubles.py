"""The overview and the list of customers name who is in trouble, and why."""

import re

from tests.pages.visitors import staff_visitor, words
from tests.support.waiting import wait_for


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
    listing = words(support.get("customers"))
    for reason in (
        "The endpoint answered 404 Not Found.",
        "40 of its latest 41 deliveries failed.",
        "7 deliveries waiting until it is resumed.",
        "6 deliveries waiting behind its rate limit of 0.01 a second.",
    ):
        assert reason in words(overview)
        assert reason in listing
    assert [f"No trouble {each.id}" in listing for each in everyone] == [False] * 5 + [True]
    for path in ("", f"endpoints/{endpoint['id']}"):
        page = words(support.get(f"customers/{refusing.id}/{path}"))
        assert "Mostly failing" in page
        assert "Active" not in page
