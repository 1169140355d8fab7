"""The log, its export, the events list and Recover take what search takes, and agree on what it means."""

import csv
import io
import re

import pytest

from tests.pages.visitors import hidden_fields, link, listed, words


@pytest.fixture
def cases(stack, customer, sink):
    """Filters, each with the ids of the events that it means."""
    for each in (customer, other := stack.customer()):
        each.endpoint(sink.hook(404))
    other.emit(references=["Ord-8001"], uid="Inv.7", idempotency_key="key 1")
    paid, added, shipped, upper = (
        customer.emit(name, **fields)["id"]
        for name, fields in [
            ("invoice.paid", {"references": ["ORD-8001", "ord_8001"], "uid": "Inv.7"}),
            ("invoice.line.added", {"references": ["ord-8001"], "idempotency_key": "key 1"}),
            ("order.shipped", {"references": ["SO-4004-A"]}),
            ("Invoice.paid", {"references": ["bill-8001"]}),
        ]
    )
    customer.settle()
    return [
        *(({"event": each}, {paid}) for each in (f"webhook-id: {paid}", f'"{paid.upper()}",', "Inv.7")),
        ({"event": f"{added[:17]}…"}, {added}),
        ({"event": "KEY 1"}, {added}),
        ({"event": "no such thing!"}, set()),
        *(({"reference": each}, {paid, added}) for each in ("ORD-8001", "“Order #8001”")),
        ({"reference": "8001"}, {paid, added, upper}),
        ({"reference": "4004"}, {shipped}),
        ({"reference": "8002"}, set()),
        ({"type": "invoice.*, order.shipped"}, {paid, added, shipped}),
        ({"type": "refund.*"}, set()),
        ({"type": "invoice.*", "reference": "8001"}, {paid, added}),
        ({"event": "Inv.7", "reference": "4004"}, set()),
    ]


@pytest.mark.slow
def test_the_lists_and_the_export_take_what_search_takes(portal, customer, cases):
    every = customer.deliveries()
    for filters, events in cases:
        wanted = [each["id"] for each in every if each["event"] in events]
        assert listed(portal.get("deliveries", **filters)) == wanted, filters
        exported = portal.get("deliveries.csv", **filters).content.decode("utf-8-sig")
        assert [row["id"] for row in csv.DictReader(io.StringIO(exported))] == wanted, filters
        shown = re.findall(r'<tr id="event-(\w+)"', portal.get("events", **filters).text)
        assert shown == sorted(events, reverse=True), filters
    for path in ("deliveries", "events"):
        page = words(portal.get(path, reference="order 8001"))
        assert "Showing close matches: ORD-8001 ord-8001 ord_8001" in page
        assert "Ord-8001" not in page
        assert "invoice.*" in words(portal.get(path, 422, type="*.paid"))
        assert "Reference can be up to 2048" in words(portal.get(path, 422, reference="x" * 2049))


@pytest.mark.slow
def test_recover_counts_and_sends_what_the_log_lists(portal, customer, sink, cases):
    for filters, events in cases:
        asked = portal.get(link(portal.get("deliveries", **filters), "Recover…"))
        assert re.search(r"(\d+) deliver\w+ to send", words(asked))[1] == str(len(events)), filters
    log = portal.get("deliveries", reference="Order 8001", type="invoice.*")
    outcome = portal.post("recover", **hidden_fields(portal.get(link(log, "Recover…"))))
    assert "with the reference ORD-8001 or ord-8001 or ord_8001" in words(outcome)
    assert [each["id"] for each in customer.settle() if each["attempt_count"] == 2] == listed(log)

    late = customer.endpoint(hook := sink.hook())
    asked = portal.get("recover", endpoint=late["id"], include="unrouted", reference="order 8001")
    assert "2 deliveries to send" in words(asked)
    portal.post("recover", **hidden_fields(asked))
    assert {each.json["type"] for each in hook.wait(2)} == {"invoice.paid", "invoice.line.added"}


def test_a_whole_reference_selects_no_other_and_a_list_says_what_is_close(portal, customer, sink):
    customer.endpoint(sink.hook(404))
    made = {each: customer.emit(references=[each])["id"] for each in ("order-77", "order-77-refund")}
    customer.settle()
    for typed, wanted, said in [
        ("order-77", ["order-77"], "Close matches that are left out: order-77-refund"),
        ("Order 77", ["order-77"], "Reference matches order-77"),
        ("77", list(made), "No reference is exactly that. Showing close matches: order-77 order-77-refund"),
        ("Refund 77", [], "Close matches that are left out: order-77 order-77-refund"),
    ]:
        log, events = (portal.get(path, reference=typed) for path in ("deliveries", "events"))
        assert set(re.findall(r'<tr id="event-(\w+)"', events.text)) == {made[each] for each in wanted}, typed
        assert (len(listed(log)), said in words(log), said in words(events)) == (len(wanted), True, True)
        counted = re.search(r"(\d+) deliver\w+ to send", words(portal.get(link(log, "Recover…"))))
        assert int(counted[1]) == len(wanted), typed
        found = portal.get("search", q=typed)
        assert all(each in found.text for each in made.values()), typed
        assert ("See their deliveries in the log" in found.text) == (len(wanted) == 2), typed
    refund = portal.get(link(portal.get("deliveries", reference="order-77"), "order-77-refund"))
    assert (len(listed(refund)), "left out" in words(refund)) == (1, False)


def test_the_apis_filters_stay_exact(api, customer, sink):
    customer.endpoint(sink.hook())
    event = customer.emit(references=["ORD-8001"], uid="mine")
    customer.emit(references=["ord-8001"])
    assert [each["event"] for each in customer.deliveries(reference="ORD-8001")] == [event["id"]]
    assert customer.deliveries(reference="8001") == customer.deliveries(event="mine") == []
    assert len(api.every("/v1/events", customer=customer.id, reference="ORD-8001")) == 1
    api.get("/v1/deliveries", 422, type="invoice.*")


def test_from_overrides_a_period_and_the_form_says_so(portal, customer):
    page = portal.get("deliveries", within="week", since="2020-01-01T00:00")
    menu = re.search(r'<select name="within">.*?</select>', page.text, re.DOTALL)[0]
    assert re.findall(r"selected>([^<]*)", menu) == ["Custom"]
    assert "within=" not in re.search(r'href="([^"]*deliveries.csv[^"]*)"', page.text)[1]
