import csv
import html
import io
import re
from itertools import pairwise

import pytest

from tests.pages.visitors import failed_delivery, hidden_fields, link, listed, path_for, words
from tests.support.sink import Answer

MARKUP = "<script>alert(1)</script><b id=\"x\" onclick='y'>"


def test_filters_narrow_the_log(portal, customer, sink):
    good, bad = customer.endpoint(sink.hook()), customer.endpoint(sink.hook(404))
    first, second = customer.emit("order.created", references=["A-1"]), customer.emit("order.shipped")
    customer.settle()
    between = second["created_at"]
    for filters, same in [
        ({"status": "failed"}, {"endpoint": bad["id"]}),
        (
            {"endpoint": good["id"], "type": " order.shipped "},
            {"endpoint": good["id"], "event": second["id"]},
        ),
        ({"reference": "A-1", "status": ""}, {"event": first["id"]}),
        ({"event": second["id"], "within": "hour"}, {"event": second["id"]}),
        ({"since": between}, {"event": second["id"]}),
        ({"since": between.replace("Z", " 00:00")}, {"event": second["id"]}),
        ({"until": between.replace("T", " ").replace("Z", " UTC")}, {"event": first["id"]}),
    ]:
        expected = [each["id"] for each in customer.deliveries(**same)]
        assert expected
        assert listed(portal.get("deliveries", **filters)) == expected, filters
    assert "No delivery matches" in words(portal.get("deliveries", status="skipped"))
    refused = portal.get("deliveries", 422, since="yesterday", type="order.created")
    assert "From must be a time such as" in words(refused)
    assert 'value="yesterday"' in refused.text
    assert 'value="order.created"' in refused.text


def test_paging_and_the_export_cover_every_match_once(portal, customer, sink):
    customer.endpoint(sink.hook(), status="disabled")
    customer.emit_many(260)
    customer.emit("other.type")
    expected = [each["id"] for each in customer.deliveries(type="invoice.paid")]
    pages = [portal.get("deliveries", type="invoice.paid")]
    while older := re.search(r'rel="next" href="([^"]*)"', pages[-1].text):
        pages.append(portal.get(html.unescape(older[1])))
    assert [each for page in pages for each in listed(page)] == expected
    assert all("260 in all" in words(page) for page in pages)
    for newer, older in pairwise(pages):
        assert listed(portal.get(link(older, "Newer"))) == listed(newer)
    assert "Newer" not in words(portal.get(link(pages[1], "Newer")))
    rows = csv.DictReader(
        io.StringIO(portal.get("deliveries.csv", type="invoice.paid").content.decode("utf-8-sig"))
    )
    assert [row["id"] for row in rows] == expected


def test_a_csv_cell_never_becomes_a_formula(staff_as, customer, sink):
    customer.id = f"@{customer.id}"
    customer.endpoint(sink.hook(), status="disabled")
    customer.emit("-2-3", id=f"-{customer.id[1:]}")
    [row] = csv.DictReader(
        io.StringIO(staff_as("viewer").get(f"customers/{customer.id}/deliveries.csv").text)
    )
    assert (row["customer"], row["type"], row["event"]) == (
        f"'{customer.id}",
        "'-2-3",
        f"'-{customer.id[1:]}",
    )


@pytest.mark.slow
def test_markup_shows_as_text_on_every_page(portal, staff_as, customer, sink, api, rules):
    api.call("PUT", f"/v1/customers/{customer.id}", {"name": MARKUP})
    names = failed_delivery(
        customer, sink, data={MARKUP: MARKUP}, references=[MARKUP], idempotency_key=MARKUP
    )
    hook = sink.hook(Answer(404, MARKUP.encode(), {"x-note": MARKUP}))
    changed = {
        "url": f"{hook.url}?{MARKUP}!",
        "description": MARKUP,
        "filter": [{"path": "a", "value": MARKUP}],
    }
    api.patch(f"/v1/endpoints/{names['endpoint_id']}", changed)
    portal.post("resend", delivery=names["delivery_id"])
    customer.delivery({"id": names["event_id"]}, attempt_count=2)

    assert words(portal.get(f"deliveries/{names['delivery_id']}")).count(MARKUP) >= 3
    assert f"?{MARKUP}!" in words(portal.get(f"endpoints/{names['endpoint_id']}"))
    typed = dict.fromkeys(("q", "reference", "actor", "done"), MARKUP)
    not_pages = (".json", ".jsonl", ".csv", "/unsubscribe")
    for rule in [rule for method, rule in rules if method == "GET" and not rule.endswith(not_pages)]:
        visitor = portal if rule.startswith("/portal") else staff_as("admin")
        for query in ({}, typed):
            page = visitor.get(path_for(rule, names), None, **query)
            assert page.status_code in (200, 401), rule
            assert "<script>alert" not in page.text, rule
            assert "<b id" not in page.text, rule


def test_a_payload_keeps_its_numbers_and_downloads_byte_for_byte(portal, customer, api):
    data = b'{"price": 1.10,  "big":123456789012345678901234567890}'
    body = b'{"customer":"%s","type":"a","data":%s}' % (customer.id.encode(), data)
    path = f"events/{api.post('/v1/events', data=body)['id']}"
    assert '"price": 1.10 , "big": 123456789012345678901234567890' in words(portal.get(path))
    assert portal.get(f"{path}/data.json").content == data
    api.delete(f"/v1/{path}/data")
    assert "were erased" in words(portal.get(path))
    portal.get(f"{path}/data.json", 404)


def test_a_selection_is_counted_first_and_a_success_warns_of_duplicates(portal, customer, sink):
    good, bad = sink.hook(), sink.hook(404, 200)
    for hook in (good, bad):
        customer.endpoint(hook)
    customer.endpoint(sink.hook(), status="disabled")
    customer.emit()
    chosen = {each["status"]: each["id"] for each in customer.settle()}
    assert "No delivery was selected" in words(portal.post("resend"))
    assert "may ignore it as a duplicate" in words(portal.post("resend", delivery=chosen["succeeded"]))
    asked = portal.post("resend", delivery=list(chosen.values()))
    for sentence in (
        "Resend 2 deliveries?",
        "1 delivery cannot be resent",
        "1 of these was already delivered",
    ):
        assert sentence in words(asked)
    assert customer.api.get("/v1/audit-log", customer=customer.id, action="delivery.resent")["data"] == []
    portal.post("resend", **hidden_fields(asked))
    assert len(good.wait(2) + bad.wait(2)) == 4


@pytest.mark.parametrize("until", ["", "2999-01-01T00:00"])
def test_recovery_sends_what_it_counted_and_nothing_newer(until, portal, customer, sink):
    hook = sink.hook(404)
    customer.endpoint(hook)
    customer.endpoint(sink.hook(), status="disabled")
    counted = customer.emit_many(3)
    customer.settle()
    asked = portal.get("recover", until=until)
    assert "3 deliveries to send" in words(asked)
    assert "left out. The endpoint is disabled. Enable it first" in words(asked)
    later = customer.emit()
    customer.settle()
    hook.answer(200)
    assert "3 of 3 deliveries queued again" in words(portal.post("recover", **hidden_fields(asked)))
    outcomes = {each["event"]: each["status"] for each in customer.settle() if each["url"] == hook.url}
    assert outcomes == {later["id"]: "failed", **{each["id"]: "succeeded" for each in counted}}
    assert "is in the future" in words(portal.get("recover", 422, since="2999-01-01T00:00"))


def test_dead_letters_are_grouped_and_resent_by_cause(staff_as, customer, sink):
    support, hook, other = staff_as("support"), sink.hook(428), sink.hook(417)
    for each in (hook, other):
        customer.endpoint(each)
    customer.emit_many(2)
    customer.settle()
    overview = words(support.get())
    assert "HTTP 428 2" in overview
    assert "HTTP 417 2" in overview
    hook.answer(200)
    asked = support.get("dead-letters/http_428", until="2999-01-01T00:00")
    assert "2 deliveries to send" in words(asked)
    assert "2 of 2 deliveries" in words(support.post("dead-letters/http_428", **hidden_fields(asked)))
    customer.settle()
    assert (len(hook.requests), len(other.requests)) == (4, 2)
    assert "HTTP 428" not in words(support.get())


def test_customers_do_not_learn_which_staff_member_resent(stack, portal, staff_as, customer, sink):
    names, support = failed_delivery(customer, sink), staff_as("support")
    path = f"deliveries/{names['delivery_id']}"
    support.post("resend", delivery=names["delivery_id"])
    customer.delivery({"id": names["event_id"]}, attempt_count=2)
    assert f"Resent by staff:{support.email}" in words(support.get(f"customers/{customer.id}/{path}"))
    assert "Resent by our staff" in words(portal.get(path))
    assert support.email not in portal.get(path).text
    assert stack.api_with("customer", customer.id).get(f"/v1/{path}")["attempts"][1]["actor"] == "staff"


def test_live_progress_keeps_following_every_endpoint(portal, customer, sink):
    for _ in range(2):
        customer.endpoint(sink.hook(404))
    customer.emit()
    customer.settle()
    progress = portal.post("recover", **hidden_fields(portal.get("recover")))
    refreshed = portal.get(html.unescape(re.search(r'data-url="([^"]*)"', progress.text)[1]))
    assert "2 of 2 deliveries queued again" in words(refreshed)


def test_recovery_says_what_its_start_leaves_out(portal, customer, sink):
    customer.endpoint(sink.hook(404))
    customer.emit_many(2)
    customer.settle()
    latest = customer.emit()
    customer.settle()
    asked = portal.get("recover", since=latest["created_at"])
    assert re.search("1 delivery to send .* This leaves out 2 older deliveries", words(asked))
    everything = portal.get(html.unescape(re.search(r'href="([^"]*)">Count from the', asked.text)[1]))
    assert "3 deliveries to send" in words(everything)
    assert "leaves out" not in words(everything)


def test_a_refused_recovery_starts_at_no_endpoint(portal, customer, sink):
    _, last = (customer.endpoint(sink.hook(404)) for _ in range(2))
    customer.emit()
    customer.settle()
    asked = portal.get("recover")
    customer.change(last, status="disabled")
    assert "Nothing was sent" in words(portal.post("recover", 409, **hidden_fields(asked)))
    assert customer.api.get("/v1/audit-log", customer=customer.id, action="endpoint.recovered")["data"] == []


def test_progress_claims_nothing_for_a_paused_or_failing_endpoint(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook(404))
    customer.emit()
    customer.settle()
    customer.change(endpoint, status="paused")
    progress = portal.post("recover", **hidden_fields(portal.get("recover")))
    assert f"Paused {endpoint['url']}" in words(progress)
    customer.change(endpoint, status="active")
    customer.settle()
    assert "Not delivered 0 delivered, 1 not delivered" in words(portal.again(progress))
