"""What "Try with a test event" and the editor's preview prove."""

import pytest

from tests.extras.issuer import Issuer, statuses
from tests.integration import ONE_DATABASE
from tests.pages.visitors import hidden_fields, words
from tests.support.sink import Answer

UNCHANGED = "function handler(webhook) { return webhook }"


def tried(portal, endpoint, expect=200, **typed):
    path = f"endpoints/{endpoint['id']}/authentication"
    return words(
        portal.post(path, expect, **hidden_fields(portal.get(path), "Save"), **typed, **{"try": "1"})
    )


@pytest.mark.parametrize("rotates", [False, True])
def test_each_dry_run_asks_the_token_server_and_deliveries_go_on(customer, portal, sink, rotates):
    issuer = Issuer(sink)
    saved = issuer.settings | ({"refresh_token": issuer.refresh_token} if rotates else {})
    endpoint = customer.endpoint(issuer.hook, oauth2=saved)
    for asked in (1, 2):
        assert ("It works" in tried(portal, endpoint, **saved), len(issuer.server.requests)) == (True, asked)

    # The secret changes at the token server, whose last token stays good.
    issuer.server.answer(Answer(401, b'{"error": "invalid_client"}'))
    for typed in (saved, saved | {"client_secret": "mistyped"}):
        assert "answered 401: invalid_client" in tried(portal, endpoint, **typed)
    customer.emit()
    assert (statuses(customer), len(issuer.server.requests)) == ({("succeeded", 1)}, 4)

    # A dry run of other settings ends that token, and spends the refresh token.
    issuer.server.answer(issuer._issue)
    assert "It works" in tried(portal, endpoint, **saved | {"client_secret": "another"})
    customer.emit()
    assert (statuses(customer), len(issuer.server.requests)) == ({("succeeded", 1)}, 6)


@ONE_DATABASE
def test_each_dry_run_connects_anew_so_that_a_revoked_login_cannot_pass(customer, portal, sink):
    endpoint = customer.endpoint(hook := sink.hook())
    assert all("It works" in tried(portal, endpoint) for _ in range(2))
    assert len({each.port for each in hook.requests}) == 2


@ONE_DATABASE
def test_a_dry_run_sends_the_chosen_type_with_its_example(customer, portal, api, sink):
    name, endpoint = f"{customer.id}.paid", customer.endpoint(hook := sink.hook())
    try:
        api.call("PUT", f"/v1/event-types/{name}", {"example": {"total": 7}})
        assert f'<option value="{name}"' in portal.get(f"endpoints/{endpoint['id']}/authentication").text
        assert "It works" in tried(portal, endpoint, type=name)
        assert hook.requests[0].json.items() >= {"type": name, "data": {"total": 7}, "test": True}.items()
        api.call("PUT", f"/v1/event-types/{name}", {"schema": {"required": ["total"]}})
        assert "no example in the catalog" in tried(portal, endpoint, 422, type=name)
    finally:
        api.delete(f"/v1/event-types/{name}")


@ONE_DATABASE
def test_a_dry_run_that_goes_without_the_credentials_does_not_vouch_for_them(customer, portal, sink):
    issuer, elsewhere = Issuer(sink), sink.hook(host="other.loopback.test")
    code = f"function handler(webhook) {{ webhook.url = '{elsewhere.url}'; return webhook }}"
    endpoint = customer.endpoint(issuer.hook, transformation={"code": code})
    said = tried(portal, endpoint, **issuer.settings)
    assert ("It works" in said, "to another server" in said) == (False, True)


@ONE_DATABASE
def test_the_preview_of_a_test_event_is_what_a_test_sends(customer, portal, api, sink):
    name, endpoint = f"{customer.id}.paid", customer.endpoint(sink.hook())
    path = f"endpoints/{endpoint['id']}/transformation"

    def previewed(event_type):
        return words(portal.post(path, code=UNCHANGED, preview="yes", sample=f"type {event_type}"))

    try:
        api.call("PUT", f"/v1/event-types/{name}", {"example": {"total": 7}})
        assert '"test": true' in previewed("webhook.test")
        assert '"test"' not in previewed(name)
        assert "A test event" in words(portal.get(path))
    finally:
        api.delete(f"/v1/event-types/{name}")
