import re
import uuid

import pytest

from tests.pages.visitors import failed_delivery, link, listed, words


def events_on(page):
    return set(re.findall(r'/events/(evt_\w+)"', page.text))


@pytest.mark.slow
def test_one_box_finds_anything_however_it_was_pasted(stack, staff_as, customer, sink, api):
    unique = uuid.uuid4().hex[:8]
    order, key = f"ORD-{unique.upper()}", f"key-{unique}"
    api.call("PUT", f"/v1/customers/{customer.id}", {"name": f"Zebra {unique} 100% Ltd"})
    names = failed_delivery(customer, sink, references=[order], idempotency_key=key)
    [attempt] = api.get(f"/v1/deliveries/{names['delivery_id']}")["attempts"]
    url = attempt["url"] + "/billing-events"
    api.patch(f"/v1/endpoints/{names['endpoint_id']}", {"url": url})
    event = names["event_id"]
    places = {
        f"events/{event}": [
            *(order, f" #{order.lower()}. ", f"“{order}”", f"\u200b{order}\u00a0", key),
            *(event, f'"webhook-id": "{event}",', f"we never got {event}!"),
        ],
        f"deliveries/{names['delivery_id']}": [
            *(names["delivery_id"], names["delivery_id"].upper(), f"why did {names['delivery_id']} fail?"),
            *(attempt["id"], f"see {attempt['id']} please"),
        ],
        f"endpoints/{names['endpoint_id']}": [names["endpoint_id"], f"{url}/", url[7:]],
        "": [customer.id, f"zebra {unique} 100% ltd"],
    }
    for place, spellings in places.items():
        for typed in spellings:
            found = staff_as("viewer").get("search", q=typed)
            assert found.url == f"{stack.url}/staff/customers/{customer.id}/{place}", typed
    for part, whole in ((url[7:-3], url), (f"zebra {unique}", customer.id), (customer.id[:-1], customer.id)):
        close = words(staff_as("viewer").get("search", q=part))
        assert "These come close" in close
        assert whole in close


def test_a_shared_reference_gives_each_customers_verdicts(stack, staff_as, portal, customer, sink):
    order, other = f"ORD-{uuid.uuid4().hex}", stack.customer()
    customer.endpoint(sink.hook(), event_types=["order.*"])
    customer.emit(references=[order])
    other.emit(references=[order])
    both = words(staff_as("viewer").get("search", q=order))
    assert "not subscribed to invoice.paid at the time" in both
    assert "there was no endpoint" in both
    assert "there was no endpoint" not in words(portal.get("search", q=order))

    other.emit_many(11, references=[order])
    assert "See all with this reference" in words(staff_as("viewer").get("search", q=order))


def test_finding_nothing_says_exactly_what_was_searched(portal, staff_as, customer):
    oldest = customer.emit(data={"order": "ONLY-IN-THE-PAYLOAD"})["created_at"][:19].replace("T", " ")
    assert (
        f"No event accepted since {oldest} UTC has this id or reference. Payloads are not searched."
        in words(portal.get("search", q="ONLY-IN-THE-PAYLOAD"))
    )
    for odd in ("%%", "__", "\x00x\x00y", "'; --x", "\U0001f600", "ftp://[x"):
        assert "Nothing found" in words(staff_as("viewer").get("search", q=odd)), odd


def test_an_order_is_found_by_its_number_and_by_the_id_that_the_log_shows(portal, customer, sink):
    customer.endpoint(sink.hook())
    event = customer.emit(references=["order-1001"])
    others = [
        customer.emit(references=[each])["id"]
        for each in ("order-10012", "order-21001", "bill-1002", "7007", "a-b")
    ]
    [shown] = re.findall(rf'title="{event["id"]}">([^<]*)<', portal.get("deliveries").text)
    assert len(shown) < 20
    for typed in ("Order #1001", "ORDER-1001", "order 1001", "order_1001", shown, shown.replace("…", "...")):
        assert portal.get("search", q=typed).url.endswith(f"/events/{event['id']}"), typed
    for typed, wanted in [("1001", event["id"]), ("#01001", event["id"]), ("Order #7007", others[3])]:
        assert events_on(portal.get("search", q=typed)) == {wanted}, typed
    for typed in ("100", "order-1002", "01", "000"):
        assert "Nothing found" in words(portal.get("search", q=typed)), typed


def test_an_event_opens_only_if_no_spelling_matches_another(stack, portal, staff_as, customer):
    number = uuid.uuid4().int % 10**12 + 10**12
    upper, lower, bare = (
        customer.emit(references=[each])["id"] for each in ("ORD-8001", "ord-8001", str(number))
    )
    others = stack.customer().emit(references=[f"order-{number}"])["id"]
    for typed in ("ORD-8001", "ord-8001", "8001"):
        assert events_on(portal.get("search", q=typed)) == {upper, lower}, typed
    for typed in (number, f"order-{number}"):
        page = staff_as("viewer").get("search", q=typed)
        assert events_on(page) == {bare, others}, typed
        assert "Nothing is called exactly that" not in words(page)
    assert portal.get("search", q=number).url.endswith(bare)

    customer.emit_many(11, references=["ORD-8001"])
    page = portal.get("search", q="ORD-8001")
    assert lower in events_on(page)
    assert len(events_on(portal.get(link(page, "See all with this reference")))) == 13


@pytest.mark.slow
def test_a_reference_is_found_as_people_say_it(portal, customer):
    said = {
        "ORD-1001": ["Order 1001", "order #1001", "order-1001", "ORD\u20111001", "\uff11\uff10\uff10\uff11"],
        "order-42": ["42", "#42", "ord 042"],
        "order-item-43": ["item 43"],
        "SO-4004-A": ["4004", "SO-4004", "so4004a", "Order 4004"],
        "INV-2026-77": ["77", "2026-77"],
        "Счёт-5005": ["СЧЁТ 5005", "счёт-5005"],
        "Müller": ["MÜLLER", "mu\u0308ller"],
        "Éclair Ünit": ["éclair ünit"],
    }
    made = {each: customer.emit(references=[each])["id"] for each in said}
    customer.emit(references=["9f1c42ab", "bill-4004x2"])
    for reference, spellings in said.items():
        for typed in spellings:
            page = portal.get("search", q=typed)
            assert page.url.endswith(made[reference]) or events_on(page) == {made[reference]}, typed
    for typed in ("SO-4004-B", "order-43", "INV-2025-77", "4"):
        assert "Nothing found" in words(portal.get("search", q=typed)), typed


def test_random_ids_hide_no_number_and_too_many_matches_are_admitted(stack, portal, customer):
    def crowd(owner, reference):
        names = [reference.format(n) for n in range(1010)]
        events = [owner.event(references=names[n : n + 10]) for n in range(0, len(names), 10)]
        stack.api.post("/v1/events/batch", {"events": events})

    crowd(stack.customer(), "0a1b2c3d4e5f{}f61e")
    event = customer.emit(references=["order-61", "the-last-of-all-the-shops-61"])
    page = portal.get("search", q="61")
    assert (events_on(page), "not compared" in words(page)) == ({event["id"]}, False)
    crowd(customer, "shop{}-61")
    assert "some were not compared" in words(portal.get("search", q="61"))
    assert "Reference has a number that too many" in words(portal.get("events", 422, reference="61"))
    assert events_on(portal.get("search", q="THE LAST OF ALL THE SHOPS 61")) == {event["id"]}


def test_a_batchs_id_lists_every_event_of_its_request(stack, portal, staff_as, customer, sink):
    customer.endpoint(
        hook := sink.hook(500, 200), batch={"max_events": 12, "max_wait": 3600}, max_concurrency=1
    )
    customer.emit_many(24)
    customer.settle()
    stranger = stack.customer()
    stranger.emit()
    batch = hook.requests[0].json
    members = {each["id"] for each in batch["data"]}
    for visitor in (portal, staff_as("viewer")):
        page = visitor.get("search", q=f"webhook-id: {batch['id']}")
        assert (events_on(page), len(members)) == (members, 12)
        assert len(listed(visitor.get(link(page, "See their deliveries in the log")))) == 12
    assert "Nothing found" in words(staff_as("viewer").get(f"customers/{stranger.id}/search", q=batch["id"]))


def test_a_customers_name_is_found_in_any_case_of_any_script(stack, staff_as, api):
    for name, typed in [
        ("Müller GmbH", "MÜLLER"),
        ("Фирма Ёлка", "ёлка"),
        ("Straße", "STRASSE"),
        ("İzmir", "izmir"),
    ]:
        customer, unique = stack.customer(), uuid.uuid4().hex
        api.call("PUT", f"/v1/customers/{customer.id}", {"name": f"{name} {unique}"})
        assert customer.id in words(staff_as("viewer").get("search", q=typed)), typed
        assert staff_as("viewer").get("search", q=f"{name} {unique}".upper()).url.endswith(f"/{customer.id}/")


def test_a_search_from_a_customers_page_stays_with_that_customer(stack, staff_as, customer):
    order, viewer = f"order-{uuid.uuid4().hex}", staff_as("viewer")
    theirs = stack.customer().emit(references=[order])
    customer.emit()
    box = re.search(r'role="search" action="([^"]*)"', viewer.get(f"customers/{customer.id}/").text)[1]
    within = viewer.get(box, q=order)
    assert "Nothing found" in words(within)
    assert viewer.get(link(within, "Search all customers")).url.endswith(theirs["id"])


def test_references_are_in_the_log_the_delivery_and_the_export(portal, customer, sink):
    names = failed_delivery(customer, sink, references=["order-1001", "cart 5"])
    assert "order-1001, cart 5" in words(portal.get("deliveries"))
    assert "References order-1001 cart 5" in words(portal.get(f"deliveries/{names['delivery_id']}"))
    assert '"order-1001, cart 5"' in portal.get("deliveries.csv").text


def test_our_own_notices_are_kept_off_the_list_of_events(staff_as, customer, sink):
    failed_delivery(customer, sink)
    events = staff_as("viewer").get("events")
    assert customer.id in words(events)
    assert "delivery.failed" not in words(events)
    assert "delivery.failed" in words(staff_as("viewer").get(link(events, "See them")))
