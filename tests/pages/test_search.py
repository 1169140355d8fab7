import uuid

from tests.pages.visitors import failed_delivery, words


def test_one_box_finds_anything_however_it_was_pasted(stack, staff_as, customer, sink, api):
    unique = uuid.uuid4().hex[:8]
    order, key = f"ORD-{unique.upper()}", f"key-{unique}"
    api.call("PUT", f"/v1/customers/{customer.id}", {"name": f"Zebra {unique} 100% Ltd"})
    names = failed_delivery(customer, sink, references=[order], idempotency_key=key)
    [attempt] = api.get(f"/v1/deliveries/{names['delivery_id']}")["attempts"]
    url = attempt["url"] + f"/{unique}"
    api.patch(f"/v1/endpoints/{names['endpoint_id']}", {"url": url})
    event = names["event_id"]
    places = {
        f"events/{event}": [
            *(order, f" #{order.lower()}. ", f"“{order}”", f"\u200b{order}\u00a0", key),
            *(event, f'"webhook-id": "{event}",', f"we never got {event}!"),
        ],
        f"deliveries/{names['delivery_id']}": [names["delivery_id"], attempt["id"]],
        f"endpoints/{names['endpoint_id']}": [names["endpoint_id"], f"{url}/", url[7:-3]],
        "": [customer.id, f"zebra {unique} 100%"],
    }
    for place, spellings in places.items():
        for typed in spellings:
            found = staff_as("viewer").get("search", q=typed)
            assert found.url == f"{stack.url}/staff/customers/{customer.id}/{place}", typed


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
