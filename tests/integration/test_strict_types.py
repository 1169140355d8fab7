import pytest

from dispatcher import outbox
from dispatcher.client import Client, Invalid
from tests.support.processes import environment, run_cli
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def stack(new_database, tmp_path_factory):
    with Stack(
        new_database(), tmp_path_factory.mktemp("strict"), workers=0, DISPATCHER_STRICT_EVENT_TYPES=1
    ) as strict:
        entries = {"invoice.paid": {}, "payroll.run": {"hidden": True}, "invoice.sent": {"archived": True}}
        for name, entry in entries.items():
            strict.api.call("PUT", f"/v1/event-types/{name}", entry)
        yield strict


@pytest.mark.parametrize(
    ("name", "detail"),
    [
        ("invoice.piad", "is not in the catalog. Did you mean `invoice.paid`?"),
        ("INVOICE.PAID", "is not in the catalog. Did you mean `invoice.paid`?"),
        ("zzz", "is not in the catalog. Add it first."),
        ("invoice.sent", "is archived."),
    ],
)
def test_an_unknown_type_is_refused_and_the_nearest_named(client, customer, name, detail):
    with pytest.raises(Invalid) as refused:
        client.emit_batch([customer.event(), customer.event(name)])
    problem = refused.value
    assert (problem.code, problem.field, problem.detail) == (
        "unknown_event_type",
        "events[1].type",
        f"`{name}` {detail}",
    )
    assert customer.id not in {each.customer for each in client.list_events()}


def test_hidden_types_repeats_and_test_events_are_accepted(client, customer, sink):
    assert client.emit(**customer.event("payroll.run")).type == "payroll.run"
    assert client.test_endpoint(customer.endpoint(sink.hook())["id"]).test
    client.put_event_type("brief.type")
    first = client.emit(**customer.event("brief.type", idempotency_key="k"))
    client.delete_event_type("brief.type")
    assert client.emit(**customer.event("brief.type", idempotency_key="k")).id == first.id


def test_svixs_api_is_strict_too(api, customer):
    customer.emit()
    message = {"eventType": "invoice.piad", "payload": {}}
    [fault] = api.post(f"/api/v1/app/{customer.id}/msg", message, expect=422)["detail"]
    assert (fault["loc"], "`invoice.paid`?" in fault["msg"]) == (["body", "eventType"], True)


def test_a_subscription_is_checked_without_giving_hidden_names_away(stack, client, customer, sink):
    url = sink.hook().url
    client.put_event_type("passing.type")
    made = client.create_endpoint(
        customer=customer.id, url=url, event_types=["invoice.*", "passing.type", "*"]
    )
    client.delete_event_type("passing.type")
    with Client(stack.url, stack.api_with("customer", customer.id).key) as theirs:
        for name, remedy in [
            ("invoice.piad", "Did you mean `invoice.paid`?"),
            ("invoices.*", "Did you mean `invoice.*`?"),
            ("payroll.rum", "Check its spelling."),
        ]:
            with pytest.raises(Invalid) as refused:
                theirs.update_endpoint(made.id, event_types=["passing.type", name])
            assert (refused.value.field, refused.value.detail.endswith(remedy)) == ("event_types[1]", True)
        assert (
            theirs.update_endpoint(made.id, event_types=["passing.type", "payroll.run"]).event_types[1]
            == "payroll.run"
        )
        with pytest.raises(Invalid, match="Did you mean"):
            theirs.create_endpoint(customer=customer.id, url=url, event_types=["invoice.piad"])
    assert client.create_endpoint(customer="_system", url=url, event_types=["endpoint.disabled"]).id


def test_the_outbox_keeps_an_unknown_type_until_it_is_added(
    client, customer, product_database, forwarder_settings
):
    with product_database.begin() as connection:
        event_id = outbox.emit(connection, **customer.event("refund.made"))
    env = environment(**forwarder_settings)
    assert run_cli("outbox", "--once", env=env).stdout == "Forwarded 0, rejected 1.\n"
    client.put_event_type("refund.made")
    run_cli("outbox", "retry", env=env, check=True)
    run_cli("outbox", "--once", env=env, check=True)
    assert client.get_event(event_id).type == "refund.made"
