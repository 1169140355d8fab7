import html
import re

import pytest
from standardwebhooks import Webhook

from tests.pages.visitors import hidden_fields, words
from tests.support.sink import Answer
from tests.support.waiting import wait_for

ADVANCED = {
    "description": "Two\r\nlines",
    "subscription": "some",
    "event_types": ' "invoice.*", order.shipped;\n',
    "headers": "X-Team:  billing \r\n\r\nX-Url: http://a/b",
    "rate_limit": " 0.5 ",
    "max_concurrency": "3",
    "ordered": "on",
    "signature": "v2a",
    "body_format": "raw",
    "filter_path": ["currency", "total", "code", ""],
    "filter_op": ["in", "gte", "eq", "eq"],
    "filter_value": ["EUR, USD", "100", '"42"', ""],
}


def only_endpoint(customer):
    [endpoint] = customer.api.get("/v1/endpoints", customer=customer.id)["data"]
    return endpoint


def secret_on(page):
    return html.unescape(re.search(r'id="secret">([^<]*)', page.text)[1])


def test_the_form_takes_every_setting_as_people_type_it(portal, customer, sink):
    url = sink.hook().url
    page = portal.post("endpoints/new", url=f" {url}\n", **ADVANCED)
    assert "Endpoint added" in words(page)
    expected = {
        "url": url,
        "description": "Two\nlines",
        "event_types": ["invoice.*", "order.shipped"],
        "headers": {"X-Team": "***", "X-Url": "***"},
        "rate_limit": 0.5,
        "max_concurrency": 3,
        "ordered": True,
        "signature": "v2a",
        "body_format": "raw",
        "filter": [
            {"path": "currency", "op": "in", "value": ["EUR", "USD"]},
            {"path": "total", "op": "gte", "value": 100},
            {"path": "code", "op": "eq", "value": "42"},
        ],
    }
    assert {name: only_endpoint(customer)[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"url": "example.com/hook"}, "URL must be a full URL"),
        ({"headers": "X-Team billing"}, "The list of headers needs a colon on line 1"),
        ({"rate_limit": "0,5"}, "from 0.0001 to 100000, with a full stop"),
        ({"max_concurrency": "501"}, "Requests at once must be a whole number from 1 to 500"),
        ({"event_types": ""}, "needs at least one type"),
        ({"subscription": "all"}, "is set to all events"),
        (
            {"filter_path": ["a..b", "total", "code"]},
            "The path in condition 1 must be names and positions joined by full stops",
        ),
    ],
)
def test_a_refused_form_names_the_problem_and_keeps_what_was_typed(fault, message, portal, customer, sink):
    typed = {"url": sink.hook().url, **ADVANCED, **fault}
    page = portal.post("endpoints/new", 422, **typed)
    assert message in words(page)
    for kept in (typed["url"], typed["description"], typed["headers"], typed["rate_limit"], "EUR, USD"):
        assert kept in page.text
    assert customer.api.get("/v1/endpoints", customer=customer.id)["data"] == []


def test_pausing_resuming_enabling_and_deleting(portal, customer, sink):
    hook = sink.hook(410, 200)
    endpoint = customer.endpoint(hook)
    path = f"endpoints/{endpoint['id']}"
    assert "Its deliveries wait" in words(portal.post(f"{path}/status", status="paused"))
    event = customer.emit()
    assert "1 waiting delivery is cancelled" in words(portal.get(f"{path}/delete"))
    portal.post(f"{path}/status", status="active")
    delivery = customer.delivery(event, status="failed")
    assert "because its server asked for that, with 410 Gone" in words(portal.get(path))
    assert "The endpoint is disabled" in words(portal.post("resend", delivery=delivery["id"]))
    assert "Nothing is resent by itself" in words(portal.post(f"{path}/status", status="active"))

    assert "No endpoints yet" in words(portal.post(f"{path}/delete"))
    assert "(deleted)" in words(portal.get(f"deliveries/{delivery['id']}"))
    assert delivery["id"] in portal.get("search", q=endpoint["id"]).text


def test_a_held_endpoint_says_why(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook(Answer(429, headers={"retry-after": "3"})))
    customer.emit()
    assert wait_for(lambda: "It asked us to wait" in words(portal.get(f"endpoints/{endpoint['id']}")))
    customer.api.delete(f"/v1/endpoints/{endpoint['id']}")


def test_only_customers_and_admins_see_a_secret_and_the_audit_log_names_them(
    portal, staff_as, customer, sink
):
    endpoint = customer.endpoint(sink.hook())
    path = f"endpoints/{endpoint['id']}"
    assert endpoint["secret"] not in portal.get(path).text + portal.get(f"{path}/secret").text
    assert secret_on(portal.post(f"{path}/secret")) == endpoint["secret"]

    support, admin, staff_path = staff_as("support"), staff_as("admin"), f"customers/{customer.id}/{path}"
    support.post(f"{staff_path}/secret", 403)
    rotated = support.post(f"{staff_path}/rotate-secret", overlap="3600")
    assert "An earlier secret also signs until" in words(rotated)
    new_secret = secret_on(admin.post(f"{staff_path}/secret"))
    assert new_secret != endpoint["secret"]
    assert new_secret not in rotated.text

    entries = customer.api.get("/v1/audit-log", customer=customer.id)["data"]
    assert [(each["actor"], each["action"]) for each in entries[:3]] == [
        (f"staff:{admin.email}", "secret.revealed"),
        (f"staff:{support.email}", "secret.rotated"),
        ("portal:ann@customer.example", "secret.revealed"),
    ]


def test_the_catalog_is_shown_offered_and_used_for_tests(portal, customer, sink, api):
    name, hook = f"{customer.id}.made", sink.hook()
    api.call("PUT", f"/v1/event-types/{name}", {"description": "A thing was made.", "example": {"size": 7}})
    try:
        assert f"{name} A thing was made." in words(portal.get("event-types"))
        assert 'Example { "size": 7 }' in words(portal.get("event-types", type=name))
        assert f'type="checkbox" name="event_types" value="{name}"' in portal.get("endpoints/new").text
        portal.post(f"endpoints/{customer.endpoint(hook)['id']}/test", type=name)
        assert hook.wait()[0].json["data"] == {"size": 7}
    finally:
        api.delete(f"/v1/event-types/{name}")


@pytest.mark.parametrize(
    ("signature", "label"), [("v1", "Python"), ("v2a", "Python, with a public key (v2a)")]
)
def test_the_python_snippets_verify_a_real_delivery(signature, label, portal, customer, sink, monkeypatch):
    hook = sink.hook()
    endpoint, event = customer.endpoint(hook, signature=signature), customer.emit()
    for name in ("WEBHOOK_SECRET", "WEBHOOK_PUBLIC_KEY"):
        monkeypatch.setenv(name, endpoint["secret"])
    monkeypatch.setenv("WEBHOOK_ENDPOINT_ID", endpoint["id"])
    snippet = re.search(rf'aria-label="{re.escape(label)}"><code>([^<]*)', portal.get("verifying").text)[1]
    exec(html.unescape(snippet), defined := {})
    [request] = hook.wait()
    assert defined["verified_event"](request.body, request.headers)["id"] == event["id"]


def test_likely_slips_are_saved_with_a_warning(portal, api, customer, sink):
    known, url = f"{customer.id}.paid", sink.hook().url
    api.call("PUT", f"/v1/event-types/{known}", {})
    form = {"url": url, "subscription": "some", "event_types": f"{known}, {customer.id}.*"}
    assert "banner wait" not in portal.post("endpoints/new", **form).text
    form |= {
        "event_types": f"{customer.id}.piad",
        "filter_path": "data.total",
        "filter_op": "eq",
        "filter_value": "1",
    }
    page = words(portal.post("endpoints/new", **form))
    for warning in ("has the same URL", f"no event type {customer.id}.piad"):
        assert warning in page


def test_numbers_and_messages_are_as_people_write_them(portal, customer, sink):
    form = {"url": sink.hook().url, "filter_op": "gt", "filter_value": ".25"}
    refused = words(portal.post("endpoints/new", 422, **form, filter_path=""))
    assert "cannot be empty" in refused
    assert "Expected" not in refused
    portal.post("endpoints/new", **form, filter_path="share", rate_limit=".5")
    [endpoint] = customer.api.every("/v1/endpoints", customer=customer.id)
    assert (endpoint["rate_limit"], endpoint["filter"][0]["value"]) == (0.5, 0.25)


def test_a_leaked_secret_is_ended_without_making_a_third(portal, customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook)
    path = f"endpoints/{endpoint['id']}"
    newest = customer.api.post(f"/v1/{path}/rotate-secret")["secret"]
    form = hidden_fields(portal.get(f"{path}/secret"), "End the earlier secret now")
    assert "Only the newest secret signs now" in words(portal.post(f"{path}/expire-secrets", **form))
    assert customer.api.post(f"/v1/{path}/expire-secrets")["rotation_ends_at"] is None
    customer.emit()
    [request] = hook.wait()
    assert len(request.headers["webhook-signature"].split()) == 1
    assert Webhook(newest).verify(request.body, request.headers)
