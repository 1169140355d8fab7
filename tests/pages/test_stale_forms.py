"""A form acts only on the state that its page showed, and only once."""

import re

from tests.pages.visitors import Visitor, hidden_fields, link, portal_link, staff_visitor, words
from tests.support.api import Api


def actions(customer):
    return [each["action"] for each in customer.api.get("/v1/audit-log", customer=customer.id)["data"]]


def test_an_older_tab_cannot_undo_a_change(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook())
    path = f"endpoints/{endpoint['id']}/edit"
    form = {
        **hidden_fields(portal.get(path)),
        "url": endpoint["url"],
        "description": "Mine",
        "signature": "v1",
    }
    changed = customer.change(endpoint, url=sink.hook().url, headers={"X-Key": "k"}, signature="v2a")
    refused = portal.post(path, 409, **form)
    assert "has changed since you opened the page" in words(refused)
    assert ">Mine</textarea>" in refused.text
    portal.post(path, 409, **form | hidden_fields(refused))
    assert customer.reread(endpoint) == changed
    assert changed["url"] in portal.get(link(refused, "Load its present settings")).text


def test_saving_twice_saves_once_and_says_so_both_times(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook())
    path = f"endpoints/{endpoint['id']}/edit"
    form = {**hidden_fields(portal.get(path)), "url": endpoint["url"], "description": "Mine"}
    assert all("Changes saved" in words(portal.post(path, **form)) for _ in range(2))
    assert actions(customer).count("endpoint.updated") == 1


def test_no_button_of_an_old_page_changes_an_endpoint_that_a_410_disabled(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook(410))
    path = f"endpoints/{endpoint['id']}"
    forms = {
        "status": hidden_fields(portal.get(path), "Pause"),
        "delete": hidden_fields(portal.get(f"{path}/delete")),
        "rotate-secret": hidden_fields(portal.get(f"{path}/secret"), "Rotate"),
    }
    customer.delivery(customer.emit(), status="failed")
    for action, form in forms.items():
        assert "has changed since you opened the page" in words(portal.post(f"{path}/{action}", **form))
    assert customer.reread(endpoint)["status"] == "disabled"
    assert actions(customer)[0] == "endpoint.disabled"


def test_a_notice_goes_when_it_is_no_longer_true(portal, customer, sink):
    endpoint = customer.endpoint(sink.hook(410), status="paused")
    resumed = portal.post(f"endpoints/{endpoint['id']}/status", status="active")
    assert "Endpoint resumed" in words(resumed)
    customer.delivery(customer.emit(), status="failed")
    assert "Endpoint resumed" not in words(portal.again(resumed))


def test_a_form_that_is_sent_twice_adds_tests_or_rotates_once(portal, customer, sink):
    form = {**hidden_fields(portal.get("endpoints/new")), "url": sink.hook().url}
    [place] = {portal.post("endpoints/new", **form).url for _ in range(2)}
    assert "has added an endpoint already" in words(
        portal.post("endpoints/new", 409, **form, description="b")
    )
    path = place.removeprefix(portal.origin).partition("?")[0]
    for action, page, button in [("test", path, "Send test"), ("rotate-secret", f"{path}/secret", "Rotate")]:
        form = hidden_fields(portal.get(page), button)
        for _ in range(2):
            portal.post(f"{path}/{action}", **form)
    assert actions(customer)[:-1] == ["secret.rotated", "endpoint.tested", "endpoint.created"]


def test_a_new_key_survives_a_repeat_and_a_reload_and_is_shown_to_nobody_else(stack, staff_as, customer):
    admin = staff_as("admin")
    form = {
        **hidden_fields(admin.get("keys"), "Create key"),
        "name": "a",
        "scope": "customer",
        "customer": customer.id,
    }
    pages = [admin.post("keys", **form), admin.post("keys", **form)]
    [key] = {re.search(r'id="new-key">(\w+)', page.text)[1] for page in [*pages, admin.again(pages[0])]}
    assert actions(customer) == ["key.created"]
    assert f"The customer {customer.id} has no endpoint or event" in words(pages[0])
    assert key not in pages[0].url
    assert Api(stack.url, key).get("/v1/endpoints")["data"] == []
    assert key not in staff_visitor(stack, "admin").again(pages[0]).text


def test_a_revealed_secret_can_be_reloaded_but_not_passed_on(stack, portal, customer, sink):
    endpoint, other = customer.endpoint(sink.hook()), Visitor(stack)
    page = portal.post(f"endpoints/{endpoint['id']}/secret")
    assert endpoint["secret"] in portal.again(page).text
    other.open(portal_link(customer))
    assert endpoint["secret"] not in other.again(page).text
    assert actions(customer).count("secret.revealed") == 1
    newer = customer.api.post(f"/v1/endpoints/{endpoint['id']}/rotate-secret")["secret"]
    assert newer not in portal.again(page).text


def test_opening_a_second_link_leaves_the_first_tabs_forms_working(portal, customer, sink):
    first_tab = portal.csrf_token
    portal.open(portal_link(customer, actor="ann@customer.example"))
    assert "Endpoint added" in words(portal.post("endpoints/new", csrf_token=first_tab, url=sink.hook().url))
