"""What a visitor who may only read does not get to see."""

import base64
import json

import pytest

from dispatcher.db.tables import attempts
from tests.pages.visitors import Visitor, failed_delivery, path_for, portal_link, words
from tests.support.sink import Answer

PRIVATE = (
    "header-value-1",
    "apricot",  # Short enough to be stored, but too long to turn up in a random token.
    "pass/word-2",
    "query-token-3",
    base64.b64encode(b"ann:pass/word-2").decode(),
)


def echo(request):
    said = {"headers": request.headers, "path": request.target, "password": "pass/word-2", "kept": "visible"}
    return Answer(404, json.dumps(said).encode(), {"x-echo": request.headers["x-key"]})


@pytest.mark.slow
def test_no_page_shows_a_reader_echoed_credentials_or_a_querys_token(
    stack, portal, staff_as, customer, sink, rules
):
    names = failed_delivery(customer, sink)
    url = sink.hook(echo).url.replace("//", "//ann:pass%2Fword-2@") + "?token=query-token-3"
    customer.change(
        {"id": names["endpoint_id"]}, url=url, headers={"X-Key": "Bearer header-value-1", "X-Pin": "apricot"}
    )
    customer.api.post(f"/v1/deliveries/{names['delivery_id']}/resend")
    customer.delivery({"id": names["event_id"]}, attempt_count=2)
    reader = Visitor(stack)
    reader.open(portal_link(customer, read_only=True))
    for rule in [rule for method, rule in rules if method == "GET"]:
        visitor = reader if rule.startswith("/portal") else staff_as("viewer")
        for typed in ("127.0.0.1", names["event_id"]) if rule.endswith("search") else ("",):
            text = visitor.get(path_for(rule, names), None, q=typed).text
            assert [each for each in PRIVATE if each in text] == [], rule
    path = f"deliveries/{names['delivery_id']}"
    assert "visible" in words(reader.get(path))
    assert "?token=***" in words(reader.get(path))
    assert "?token=query-token-3" in words(portal.get(f"endpoints/{names['endpoint_id']}"))
    guesses = {words(reader.get("search", q=f"{url[:-13]}{each}")).partition("”")[2] for each in "qz"}
    assert len(guesses) == 1

    with stack.services.database.read() as connection:
        stored = str(
            connection.execute(attempts.select().where(attempts.c.delivery_id == names["delivery_id"])).all()
        )
    assert [each for each in PRIVATE if each in stored] == ["apricot"]


def test_a_notice_keeps_its_querys_token_from_a_viewer(staff_as, api, customer, sink):
    endpoint = customer.endpoint(sink.hook(410).url + '?a="b&token=query-token-3&sig')
    customer.delivery(customer.emit(), status="failed")
    [notice] = api.every("/v1/events", customer="_system", reference=endpoint["id"], type="endpoint.disabled")
    data = staff_as("viewer").get(f"customers/_system/events/{notice['id']}/data.json").json()
    assert data["url"].endswith("?a=***&token=***&***")


def test_a_relative_redirect_does_not_show_the_token(stack, customer, sink):
    hook, reader = sink.hook(Answer(301, headers={"location": "/in/?token=query-token-3"})), Visitor(stack)
    customer.endpoint(f"{hook.url}?token=query-token-3")
    delivery = customer.delivery(customer.emit(), status="failed")
    reader.open(portal_link(customer, read_only=True))
    for path in ("deliveries.csv", f"deliveries/{delivery['id']}"):
        assert "/in/?token=***" in reader.get(path).text
        assert "query-token-3" not in reader.get(path).text
