"""URLs that are credentials, and text that quotes a payload."""

import json
import random
import uuid

import pytest

from tests.pages.visitors import Visitor, failed_delivery, hidden_fields, path_for, portal_link, words
from tests.support.dumps import dump
from tests.support.sink import Answer

SINCE = {"since": "2020-01-01T00:00:00Z"}


@pytest.fixture
def token():
    return f"k3Xq{uuid.uuid4().hex}"


def quoting(request):
    return Answer(404, f"Cannot POST {request.target}".encode())


@pytest.mark.slow
def test_only_those_who_may_see_secrets_get_the_whole_url(stack, api, staff_as, customer, sink, rules, token):
    names, hook = failed_delivery(customer, sink), sink.hook(quoting, 410)
    url, masked = f"{hook.url}/T01AB2CD3/{token}?code={token}2", f"{hook.url}/***/***?code=***"
    endpoint = customer.change({"id": names["endpoint_id"]}, url=url)
    for count in (2, 3):
        api.post(f"/v1/deliveries/{names['delivery_id']}/resend")
        delivery = customer.delivery({"id": names["event_id"]}, attempt_count=count)
    assert hook.requests[0].target.endswith(f"/T01AB2CD3/{token}?code={token}2")
    assert (endpoint["url"], delivery["url"]) == (url, masked)
    assert stack.api_with("customer", customer.id).get(f"/v1/endpoints/{endpoint['id']}")["url"] == url
    assert stack.api_with("read").get(f"/v1/endpoints/{endpoint['id']}")["url"] == masked
    [notice] = api.every("/v1/events", customer="_system", reference=endpoint["id"], type="endpoint.disabled")
    assert api.get(f"/v1/events/{notice['id']}")["data"]["url"] == masked

    reader = Visitor(stack)
    reader.open(portal_link(customer, read_only=True))
    for rule in [rule for method, rule in rules if method == "GET"]:
        for visitor in [reader] if rule.startswith("/portal") else [staff_as("support")]:
            assert token not in visitor.get(path_for(rule, names), None, q="127.0.0.1").text, rule
    assert token not in staff_as("admin").get(f"customers/{customer.id}/deliveries.csv").text
    assert token not in dump(stack.services.database)
    api.delete(f"/v1/endpoints/{endpoint['id']}")
    assert token not in dump(stack.services.database)


def test_a_masked_url_keeps_the_stored_one_and_cannot_be_moved(api, staff_as, customer, sink, token):
    hook, other, support = sink.hook(), sink.hook(), staff_as("support")
    endpoint = customer.endpoint(f"{hook.url}/{token}")
    path = f"customers/{customer.id}/endpoints/{endpoint['id']}"

    def save(url, expect):
        return support.post(f"{path}/edit", expect, **hidden_fields(support.get(f"{path}/edit")), url=url)

    save(f"{hook.url}/***", 200)
    save(f"{hook.url}/***".replace("//", "//ann:new@"), 200)
    assert "Type the whole URL" in words(save(f"{other.url}/***", 422))
    api.post("/v1/endpoints", {"customer": customer.id, "url": f"{hook.url}/***"}, expect=422)
    customer.emit()
    assert (hook.wait()[0].target.endswith(token), "authorization" in hook.requests[0].headers) == (
        True,
        True,
    )

    code = {"code": "function handler(w) { w.payload = {url: w.url}; return w }", "enabled": "on"}
    form = hidden_fields(support.get(f"{path}/transformation"))
    refused = support.post(f"{path}/transformation", 422, **form, **code)
    assert ("Ask an admin" in words(refused), token in refused.text) == (True, False)

    save(f"{hook.url}/{token}2", 200)
    assert customer.reread(endpoint)["url"] == f"{hook.url}/{token}2"
    assert "url" in api.every("/v1/audit-log", target=endpoint["id"])[0]["after"]


def test_a_response_keeps_ordinary_values_that_its_url_has_too(customer, sink):
    said = "production rejects invoice 2024-0017; total 51234"
    customer.endpoint(sink.hook(Answer(400, said.encode())).url + "?env=production&v=2024&tenant=1234")
    assert customer.delivery(customer.emit(), status="failed")["attempts"][0]["response_body"] == said


def test_urls_that_are_masked_alike_are_told_apart(api, portal, customer, sink, token):
    hook = sink.hook()
    first = customer.endpoint(f"{hook.url}/{token}1")
    customer.delivery(customer.emit(), status="succeeded")
    other = customer.endpoint(f"{hook.url}/{token}2")
    assert "the same URL" not in words(portal.get(f"endpoints/{other['id']}"))
    assert portal.get("search", q=other["url"]).url.endswith(other["id"])
    assert first["id"] not in portal.get("search", q=f"{hook.url}/{token}3").text
    api.delete(f"/v1/endpoints/{first['id']}")
    again = customer.endpoint(first["url"])
    wanted = SINCE | {"include": ["unrouted"], "dry_run": True}
    assert [api.post(f"/v1/endpoints/{each['id']}/recover", wanted)["count"] for each in (again, other)] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    "body",
    [
        "throw new Error(word)",
        "w.url += '/' + word",
        "w.url = 'https://' + word + '.invalid/'",
        "w.headers = {'x-name': word}",
        "w.headers = {['x-' + word]: 'yes'}",
        None,
    ],
)
def test_erasing_a_payload_takes_all_that_quotes_it(stack, api, customer, sink, body):
    word = "".join(f"{consonant}a" for consonant in random.choices("bdfgklmnprstvz", k=7))
    hook = sink.hook(404 if body else Answer(302, headers={"location": f"https://example.com/for/{word}"}))
    code = f"function handler(w) {{ const word = w.payload.data.word; {body}; return w }}"
    customer.endpoint(hook, **{"transformation": {"code": code}} if body else {})
    event = customer.emit(data={"word": word})
    delivery = customer.delivery(event, status="failed")
    assert word in json.dumps(delivery["attempts"])
    if not body or "throw" in body:
        assert word in delivery["last_error"]
        assert word in customer.verdicts(event)[0]["summary"]
    api.delete(f"/v1/events/{event['id']}/data")
    assert word not in dump(stack.services.database)
    assert customer.delivery(event)["last_error"]
