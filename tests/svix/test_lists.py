"""Paging and filters."""

import pytest


@pytest.mark.parametrize("order", ["ascending", "descending"])
def test_iterators_lead_both_ways_even_past_what_was_deleted(app, sink, order):
    made = [app.endpoint(sink.hook())["id"] for _ in range(5)][:: 1 if order == "ascending" else -1]

    def page(iterator=None):
        found = app.get("/endpoint", limit=2, order=order, iterator=iterator)
        return [each["id"] for each in found["data"]], found["done"], found

    *shown, first = page()
    assert shown == [made[:2], False]
    *shown, second = page(first["iterator"])
    assert shown == [made[2:4], False]
    assert page(second["prevIterator"])[:2] == (made[:2], True)
    app.delete(f"/endpoint/{made[3]}")
    *shown, last = page(second["iterator"])
    assert shown == [made[4:], True]
    assert page(last["iterator"])[:2] == ([], True)


def test_large_payloads_shorten_a_page_and_none_is_left_out(app):
    sent = [app.send(payload={"text": "x" * 1_000_000})["id"] for _ in range(7)]
    first = app.get("/msg")
    rest = app.get("/msg", iterator=first["iterator"])
    assert (len(first["data"]), first["done"], rest["done"]) == (5, False, True)
    assert [each["id"] for each in first["data"] + rest["data"]] == sent[::-1]


def test_attempts_are_paged_and_filtered(app, sink):
    app.endpoint(sink.hook(500, 200, 404, 200), uid="main")
    for number, channel in enumerate(["eu", "EU"], 1):
        app.send(channels=[channel], eventType=f"type.{number}")
        everything = app.once_listed("/attempt/endpoint/main", 2 * number)

    def codes(**query):
        return [each["responseStatusCode"] for each in app.get("/attempt/endpoint/main", **query)["data"]]

    assert codes(iterator=app.get("/attempt/endpoint/main", limit=1)["iterator"]) == [404, 200, 500]
    assert codes(status=2) == [404, 500]
    assert codes(status_code_class=500) == [500]
    assert codes(channel="eu") == codes(event_types="type.1,other") == [200, 500]
    assert codes(after=everything[2]["timestamp"]) == [200, 404]
    assert codes(before=everything[2]["timestamp"]) == [500]
