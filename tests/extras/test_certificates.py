import subprocess
from functools import partial

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from dispatcher.common import clock
from dispatcher.operations.endpoints import certificate_warnings
from tests.integration import ONE_DATABASE
from tests.pages.visitors import hidden_fields, words
from tests.support.api import Api
from tests.support.sink import Answer


@pytest.mark.slow
def test_customers_on_one_host_share_no_connection_identity_or_trust(stack, gate, tls_of):
    def outcome(hook, **settings):
        customer = stack.customer()
        customer.endpoint(hook, **settings)
        customer.emit_many(3)
        return {each["last_error"] for each in customer.settle()}

    first, second, others = gate.hook(), gate.hook(), gate.hook()
    assert (
        outcome(first, tls=tls_of("first.example")) == outcome(second, tls=tls_of("second.example")) == {None}
    )
    assert [{each.client for each in hook.requests} for hook in (first, second)] == [
        {"first.example"},
        {"second.example"},
    ]
    assert not {each.port for each in first.requests} & {each.port for each in second.requests}
    for tls, error in [
        (None, "not publicly trusted"),
        (tls_of() | {"ca": None}, "not publicly trusted"),
        ({"ca": tls_of()["ca"]}, "demands a client certificate"),
        (tls_of(issuer=trustme.CA()), "did not accept the client certificate"),
    ]:
        assert any(error in each for each in outcome(others, tls=tls)), error
    assert others.requests == []


@ONE_DATABASE
def test_a_replaced_certificate_is_used_at_once(customer, gate, tls_of):
    endpoint = customer.endpoint(hook := gate.hook(), tls=tls_of("old.example"))
    customer.delivery(customer.emit(), status="succeeded")
    assert customer.change(endpoint, tls=endpoint["tls"])["updated_at"] == endpoint["updated_at"]
    customer.change(endpoint, tls=tls_of("new.example"))
    customer.emit()
    assert [each.client for each in hook.wait(2)] == ["old.example", "new.example"]


@ONE_DATABASE
def test_what_could_never_work_is_refused_with_its_reason(customer, api, gate, sink, tls_of):
    good = tls_of()
    form = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"pass"),
    )
    encrypted = serialization.load_pem_private_key(good["key"].encode(), None).private_bytes(*form).decode()
    for url, tls, wanted in [
        (gate, good | {"key": tls_of()["key"]}, "tls.key: does not belong"),
        (gate, good | {"key": encrypted}, "tls.key: is encrypted"),
        (gate, good | {"key": None}, "tls.key: is required"),
        (gate, good | {"key": "***"}, "tls.key: has no stored value"),
        (gate, tls_of(not_after=clock.after(-60)), "tls.certificate: expired at"),
        (gate, tls_of(not_before=clock.after(86400)), "tls.certificate: is not valid until"),
        (gate, good | {"certificate": good["key"]}, "tls.certificate: must be PEM"),
        (gate, {"ca": "é"}, "tls.ca: must be PEM"),
        (sink, good, "tls: needs a URL that starts with https://"),
    ]:
        body = {"customer": customer.id, "url": url.hook().url, "tls": tls}
        assert api.post("/v1/endpoints", body, expect=422)["detail"].startswith(wanted)


@ONE_DATABASE
@pytest.mark.parametrize(
    ("kind", "status"),
    [("rsa:1024", 422), ("rsa:2048", 201), ("ec -pkeyopt ec_paramgen_curve:P-256", 201), ("ed25519", 201)],
)
@pytest.mark.slow
def test_only_a_weak_key_is_refused(customer, api, gate, kind, status):
    command = f"openssl req -x509 -nodes -subj /CN=client.example -keyout - -newkey {kind}"
    both = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    body = {"customer": customer.id, "url": gate.hook().url, "tls": {"certificate": both, "key": both}}
    answer = api.post("/v1/endpoints", body, expect=status)
    assert answer.get("detail", "").startswith("tls.key: is too weak") == (status == 422)


@ONE_DATABASE
@pytest.mark.parametrize(
    "as_pasted",
    [
        lambda pem: pem.replace("\n", "\r\n"),
        lambda pem: pem.replace("\n", "\\n"),
        lambda pem: "\ufeff  " + pem.replace("\n", "\n  "),
    ],
    ids=["crlf", "escaped", "indented"],
)
def test_one_pasted_file_serves_for_both_and_its_key_is_not_read_back(customer, gate, tls_of, as_pasted):
    tls = tls_of()
    both = as_pasted(tls["key"] + tls["certificate"])
    endpoint = customer.endpoint(
        gate.hook(), tls={"certificate": both, "key": both, "ca": as_pasted(tls["ca"])}
    )
    assert endpoint["tls"] == tls | {"key": "***"}
    customer.delivery(customer.emit(), status="succeeded")


def test_the_portal_tries_saves_and_warns_two_weeks_ahead(stack, customer, api, portal, gate, tls_of):
    endpoint, tls = customer.endpoint(hook := gate.hook()), tls_of(not_after=clock.after(10 * 86400))
    path = f"endpoints/{endpoint['id']}/authentication"
    submit = partial(portal.post, path, **hidden_fields(portal.get(path), "Save"))
    assert "not publicly trusted" in words(submit(**{"try": "yes"}))
    assert "does not belong" in words(submit(expect=422, **tls | {"key": tls_of()["key"]}))
    assert "It works" in words(submit(**tls, **{"try": "yes"}))
    assert (hook.requests[0].headers["webhook-test"], customer.deliveries()) == ("true", [])
    saved = words(submit(**tls))
    assert "CN=client.example" in saved
    assert all("Its client certificate expires in 9 days" in each for each in (saved, words(portal.get())))
    submit(**tls)  # A double click.
    assert "has changed since" in words(submit(expect=409, **tls_of()))

    for _ in range(2):
        certificate_warnings.announce(stack.services)
    [notice] = api.every(
        "/v1/events", customer="_system", reference=endpoint["id"], type="endpoint.certificate_expiring"
    )
    assert api.get(f"/v1/events/{notice['id']}")["data"]["use"] == "client"


@ONE_DATABASE
def test_svixs_routes_set_the_same_things(stack, customer, gate, tls_of):
    endpoint, tls = customer.endpoint(hook := gate.hook()), tls_of()
    svix = Api(f"{stack.url}/api/v1/app/{customer.id}/endpoint/{endpoint['id']}", stack.api.key)
    svix.get("/mtls", expect=404)
    svix.call("PUT", "/mtls", {"identity": tls["certificate"] + tls["key"]}, expect=204)
    svix.call("PUT", "/ca", {"cert": tls["ca"]}, expect=204)
    issuer = gate.hook(Answer(200, b'{"access_token": "issued"}'))
    oauth = {
        "grantType": "clientCredentials",
        "authMethod": "clientSecretPost",
        "clientId": "a",
        "tokenUrl": issuer.url,
    }
    svix.call("PUT", "/oauth", oauth | {"clientSecret": "b", "extraHeaders": {"a": "b"}}, expect=422)
    svix.call("PUT", "/oauth", oauth | {"clientSecret": "b"}, expect=204)
    svix.patch("/transformation", {"code": "function handler(w) { w.payload = 1; return w }"}, expect=204)
    assert svix.get("/transformation")["enabled"] is False
    svix.patch("/transformation", {"enabled": True})
    customer.emit()
    [request] = hook.wait()
    assert (request.client, request.headers["authorization"], request.body) == (
        "client.example",
        "Bearer issued",
        b"1",
    )
    assert svix.get("/oauth").items() >= oauth.items()
    svix.delete("/mtls"), svix.delete("/oauth"), svix.patch("/transformation", {"code": None})
    assert (svix.get("/ca"), svix.get("/mtls-config")["enabled"], svix.get("/oauth-config")["enabled"]) == (
        {"cert": tls["ca"]},
        False,
        False,
    )
