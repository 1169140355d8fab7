import csv
import io
import json

from dispatcher.contract.inputs import AuditQuery
from dispatcher.engine import audit
from dispatcher.engine.access import SYSTEM, Actor
from tests.pages.visitors import Visitor, failed_delivery, new_account, words


def test_sign_ins_are_recorded_and_failed_ones_without_what_was_typed(stack):
    email, visitor = new_account(stack), Visitor(stack)
    visitor.sign_in("my.Password@1", "a wrong guess", expect=401)
    visitor.sign_in(email, "a wrong guess", expect=401)
    visitor.sign_in(email)
    visitor.post("sign-out")
    theirs = stack.api.every("/v1/audit-log", actor=email.upper())[::-1]
    how = {"method": "password", "ip": "127.0.0.1"}
    assert [(each["actor"], each["action"], each["after"]) for each in theirs] == [
        (f"anonymous:{email}", "staff.sign_in_failed", how | {"reason": "wrong_password"}),
        (f"staff:{email}", "staff.signed_in", how),
        (f"staff:{email}", "staff.signed_out", None),
    ]
    failed = str(stack.api.every("/v1/audit-log", action="staff.sign_in_failed")).lower()
    assert ("no_account" in failed, "password@1" in failed, "guess" in failed) == (True, False, False)


def test_each_page_that_shows_staff_a_payload_or_a_secret_records_it_once(
    stack, staff_as, portal, customer, sink
):
    admin, base = staff_as("admin"), f"customers/{customer.id}/"
    for path in (
        "events/{event_id}",
        "events/{event_id}/data.json",
        "deliveries/{delivery_id}",
        "attempts/{attempt_id}/body.json",
    ):
        names = failed_delivery(customer, sink)
        portal.get(path.format(**names))
        for _ in range(2):
            admin.get(base + path.format(**names))
        [entry] = stack.api.every("/v1/audit-log", target=names["event_id"])
        assert (entry["actor"], entry["action"], entry["customer"]) == (
            f"staff:{admin.email}",
            "payload.read",
            customer.id,
        )
        stack.api.delete(f"/v1/endpoints/{names['endpoint_id']}")

    code = {"code": "function handler(webhook) { return webhook }"}
    endpoint = customer.endpoint(sink.hook(), transformation=code)
    admin.get(f"{base}endpoints/{endpoint['id']}/transformation")
    assert endpoint["secret"] in admin.post(f"{base}endpoints/{endpoint['id']}/secret", action="reveal").text
    read = stack.api.every("/v1/audit-log", target=endpoint["id"], actor=admin.email)
    assert [each["action"] for each in read] == ["secret.revealed", "transformation.read"]


def test_downloading_a_batch_records_each_of_its_payloads(stack, staff_as, customer, sink):
    endpoint = customer.endpoint(sink.hook(), batch={"max_events": 3, "max_wait": 1}, status="paused")
    emitted = customer.emit_many(3)
    customer.change(endpoint, status="active")
    [attempt] = customer.delivery(emitted[1], status="succeeded")["attempts"]
    for _ in range(2):
        body = staff_as("viewer").get(f"customers/{customer.id}/attempts/{attempt['id']}/body.json").text
    assert all(each["id"] in body for each in emitted)
    read = stack.api.every("/v1/audit-log", customer=customer.id, action="payload.read")
    assert sorted(each["target"] for each in read) == sorted(each["id"] for each in emitted)


def test_exports_hold_all_that_the_filters_match_and_are_recorded(stack, staff_as, customer):
    with stack.services.database.write() as connection:
        for number in range(260):
            after = {"name": f'é "{number}",\n'}
            audit.record(
                connection, Actor("key:x", "admin"), "a.b", customer=customer.id, target="=1+1", after=after
            )
    viewer, filters = staff_as("viewer"), {"customer": customer.id, "action": "a.b"}
    assert f"audit-log.jsonl?customer={customer.id}&amp;action=a.b" in viewer.get("audit-log", **filters).text
    lines = [json.loads(each) for each in viewer.get("audit-log.jsonl", **filters).content.splitlines()]
    assert lines == stack.api.every("/v1/audit-log", **filters)
    rows = list(
        csv.DictReader(io.StringIO(viewer.get("audit-log.csv", **filters).content.decode("utf-8-sig")))
    )
    assert [(row["id"], json.loads(row["after"])) for row in rows] == [
        (each["id"], each["after"]) for each in lines
    ]
    assert (len(rows), rows[0]["target"]) == (260, "'=1+1")
    assert "must be a time" in words(viewer.get("audit-log.csv", 422, since="soon"))
    assert len(stack.api.every("/v1/audit-log", customer=customer.id, action="audit_log.exported")) == 2


def test_erasing_a_customer_keeps_who_did_what_and_when_without_their_data(
    stack, staff_as, portal, customer, sink
):
    stack.api.call("PUT", f"/v1/customers/{customer.id}", {"metadata": {"firm": "Acme Ltd"}})
    portal.post("endpoints/new", url=sink.hook().url, description="Private words")
    staff_as("viewer").get(f"customers/{customer.id}/events/{customer.emit()['id']}")

    def entries():
        return audit.list_entries(stack.services, SYSTEM, AuditQuery(customer=customer.id)).data

    before = entries()
    private = ("Acme Ltd", "Private words", "ann@customer.example", sink.hooks["hook0"].url)
    assert all(each in str(before) for each in private)
    stack.api.delete(f"/v1/customers/{customer.id}")
    deletion, *after = entries()
    assert deletion.action == "customer.deleted"
    assert [(each.action, each.target, each.created_at) for each in after] == [
        (each.action, each.target, each.created_at) for each in before
    ]
    assert {each.actor for each in after} == {
        *(f"staff:{staff_as('viewer').email}", f"portal:{customer.id}", "key:DISPATCHER_API_KEY")
    }
    assert [each for each in private if each in str(after)] == []
    assert "payload.read" in words(staff_as("viewer").get("audit-log", customer=customer.id))
