from contextlib import closing

import pytest

from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings
from dispatcher.engine.services import Services
from dispatcher.web.app import create_app
from tests.pages.visitors import Visitor, portal_link, words
from tests.support.waiting import wait_for


def test_the_token_leaves_the_address_and_reaches_no_page_or_log(stack, customer):
    link = portal_link(customer)
    page = Visitor(stack).open(link)
    token = link.partition("token=")[2]
    assert page.url == f"{stack.url}/portal/{customer.id}/"
    assert "No endpoints yet" in words(page)
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert token not in page.text + stack.web.output


def test_altered_and_expired_links_explain_themselves(stack, customer):
    link = portal_link(customer)
    for altered in (link[:-1], f"{link}0", f"{link}%00", link.partition("?")[0]):
        page = Visitor(stack).open(altered, 401)
        assert "This link does not work" in words(page)
        assert "token" not in page.url
    brief = portal_link(customer, expires_in=0.001)
    page = wait_for(
        lambda: [each] if (each := Visitor(stack).open(brief, None)).status_code == 401 else None
    )[0]
    assert "This link has expired" in words(page)
    assert "from where you found this link to get a new link" in words(page)


def test_ending_links_ends_sessions_and_shows_back_what_was_typed(stack, portal, customer, api):
    neighbour = Visitor(stack)
    neighbour.open(portal_link(stack.customer()))
    api.delete(f"/v1/customers/{customer.id}/portal-links", expect=204)
    assert "This link has expired" in words(portal.get(expect=401))
    page = portal.post("endpoints/new", 401, url="https://example.com/long", description="Took a while")
    assert "Took a while" in words(page)
    neighbour.get()


def test_a_deleted_customers_links_stay_dead_if_the_id_is_used_again(portal, customer, api):
    api.delete(f"/v1/customers/{customer.id}")
    customer.emit()
    portal.get(expect=401)


def test_two_customers_portals_in_one_browser_stay_apart(stack, sink):
    first, second, browser = stack.customer(), stack.customer(), Visitor(stack)
    second.id = f"{first.id}|auth0:a@b.c"
    browser.open(portal_link(first))
    first_base, first_token = browser.base, browser.csrf_token
    browser.open(portal_link(second))
    browser.post(f"{first_base}endpoints/new", csrf_token=first_token, url=sink.hook().url)
    assert [len(each.api.get("/v1/endpoints", customer=each.id)["data"]) for each in (first, second)] == [
        1,
        0,
    ]


def test_only_an_admin_key_makes_links(stack, customer):
    for key in (stack.api_with("customer", customer.id), stack.api_with("emit")):
        key.post(f"/v1/customers/{customer.id}/portal-links", expect=403)
    problem = stack.api.post(f"/v1/customers/{customer.id}/portal-links", {"expires_in": 0}, expect=422)
    assert problem["field"] == "expires_in"


def test_links_and_cookies_follow_an_https_public_url_with_a_path(stack, customer):
    settings = Settings.from_env(stack.env | {"DISPATCHER_PUBLIC_URL": "https://shop.example/hooks/"})
    with closing(Services(settings)) as services:
        client = create_app(services).test_client()
        admin = {"Authorization": f"Bearer {stack.api.key}"}
        link = client.post(f"/v1/customers/{customer.id}/portal-links", headers=admin).json["url"]
        opened = client.get(link.removeprefix("https://shop.example/hooks"))
    assert opened.location == f"/hooks/portal/{customer.id}/"
    assert f"Secure; HttpOnly; Path={opened.location}" in opened.headers["Set-Cookie"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DISPATCHER_PRODUCT_COLOR", "red; display: none"),
        ("DISPATCHER_FRAME_ORIGINS", "https://app.example.com/settings"),
        ("DISPATCHER_FRAME_ORIGINS", "*"),
        ("DISPATCHER_PRODUCT_LOGO_URL", "logo.png"),
        ("DISPATCHER_PRODUCT_LOGO_URL", "https://a;script-src *.example/logo.png"),
    ],
)
def test_a_bad_brand_setting_is_named(name, value):
    with pytest.raises(Misconfigured, match=name):
        Settings.from_env({name: value})


def test_making_a_link_is_audited_without_its_token(api, customer):
    link = api.post(f"/v1/customers/{customer.id}/portal-links", {"actor": "ada", "read_only": True})
    [entry] = api.every("/v1/audit-log", customer=customer.id)
    assert entry["action"] == "portal_link.created"
    assert entry["after"] == {"actor": "ada", "read_only": True, "expires_at": link["expires_at"]}
