import json
import re
import shutil
import signal
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from sqlalchemy import select

from dispatcher.db import tables
from tests.extras.issuer import SECRET, Issuer, statuses
from tests.integration import ONE_DATABASE
from tests.pages.visitors import Visitor, hidden_fields, portal_link, staff_visitor, words
from tests.support.processes import ROOT, Process, free_port, run_cli
from tests.support.sink import Answer
from tests.support.stack import SECRET_KEY
from tests.support.waiting import wait_for

INSTALLED = ROOT / ".tools" / "languages"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    keys = [rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())]
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pems, port = [key.private_bytes(*form).decode() for key in keys], free_port()
    shutil.copy(Path(__file__).with_name("provider.mjs"), INSTALLED)
    command = ["node", "provider.mjs", port, SECRET, *pems]
    with Process(command, tmp_path_factory.mktemp("provider") / "log", cwd=INSTALLED) as server:
        server.refresh_token = server.wait_until(lambda: re.search(r"Refresh token (\S+)", server.output))[1]
        server.url, server.keys = f"http://127.0.0.1:{port}/token", pems
        yield server


def about(provider, request):
    form = {
        "token": request.headers["authorization"].split()[1],
        "client_id": "client_secret_post",
        "client_secret": SECRET,
    }
    return requests.post(f"{provider.url}/introspection", form, timeout=30).json()


@pytest.mark.other_language
@ONE_DATABASE
@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("client_secret_basic", None),
        ("client_secret_post", None),
        ("private_key_jwt", 0),
        ("private_key_jwt", 1),
    ],
)
def test_a_real_server_issues_a_token_for_each_way_to_authenticate(customer, sink, provider, method, key):
    secret = (
        {"client_secret": SECRET}
        if key is None
        else {"private_key": provider.keys[key], "key_id": f"key-{key}"}
    )
    settings = {
        "token_url": provider.url,
        "client_id": method,
        "auth_method": method,
        "scopes": ["hooks"],
        **secret,
    }
    customer.endpoint(hook := sink.hook(), oauth2=settings)
    assert customer.delivery(customer.emit(), attempt_count=1)["last_error"] is None
    assert (
        about(provider, hook.requests[0]).items()
        >= {"active": True, "client_id": method, "scope": "hooks"}.items()
    )


@pytest.mark.other_language
@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_two_workers_follow_a_real_servers_rotation(customer, sink, provider):
    revoked = set()
    hook = sink.hook(lambda request: 401 if request.headers["authorization"] in revoked else 200)
    settings = {"token_url": provider.url, "client_id": "client_secret_basic", "client_secret": SECRET}
    customer.endpoint(hook, oauth2=settings | {"refresh_token": provider.refresh_token})
    for _ in range(4):
        revoked.update(each.headers["authorization"] for each in hook.requests)
        customer.emit_many(30)
        assert statuses(customer) == {("succeeded", 1)}
    assert (len(revoked), about(provider, hook.requests[-1])["active"]) == (3, True)

    customer.endpoint(sink.hook(), oauth2=settings | {"client_secret": "wrong"})
    event = customer.emit()
    customer.settle()
    assert "token server at 127.0.0.1 answered 401: invalid_client" in customer.verdicts(event)[1]["summary"]


@ONE_DATABASE
@pytest.mark.parametrize(
    ("answer", "quoted"),
    [
        (
            Answer(
                400, json.dumps({"error": "invalid_scope", "error_description": f"not for {SECRET}"}).encode()
            ),
            "400: invalid_scope, not for ***",
        ),
        (Answer(502, b"<html>"), "502: it gave no reason"),
        (Answer(403, b"This address is not allowed\n"), "403: This address is not allowed."),
        (Answer(400, b'{"error": {"message": "No such client"}}'), "400: No such client."),
        (Answer(200, b'{"access_token": "%s"}' % (b"a" * 200_000)), "longer than 128 KiB"),
        (Answer(200, b'{"accessToken": "misnamed"}'), "no `access_token`"),
        (Answer(200, b'{"access_token": "a\\r\\nb"}'), "no `access_token`"),
        (Answer(200, b'{"access_token": "a", "token_type": "mac"}'), "not a bearer token"),
        (Answer(200, b'{"access_token": "a", "token_type": "DPoP"}'), "not a bearer token"),
        (Answer(302, headers={"location": "/"}), "not followed"),
    ],
)
def test_a_token_servers_failure_is_named_and_retried(customer, sink, answer, quoted):
    issuer = Issuer(sink)
    issuer.server.answer(answer, issuer._issue)
    customer.endpoint(issuer.hook, oauth2=issuer.settings)
    failed, sent = customer.delivery(customer.emit(), status="succeeded")["attempts"]
    assert (failed["error_code"], failed["request_headers"], len(issuer.hook.requests)) == (
        "token_error",
        {},
        1,
    )
    assert "The token server at 127.0.0.1" in failed["error"]
    assert quoted in failed["error"]
    customer.api.get(f"/v1/attempts/{failed['id']}/body", expect=404)
    assert (sent["request_headers"]["authorization"], sent["response_body"]) == ("***", "You sent Bearer ***")


@pytest.mark.slow
def test_a_rotation_survives_a_dry_run_a_change_a_new_key_and_a_restart(start_stack, sink):
    stack = start_stack()
    customer, issuer, portal = stack.customer(), Issuer(sink), Visitor(stack)
    endpoint = customer.endpoint(issuer.hook)
    portal.open(portal_link(customer))
    path, typed = (
        f"endpoints/{endpoint['id']}/authentication",
        issuer.settings | {"refresh_token": issuer.refresh_token},
    )
    tried = portal.post(
        path,
        **hidden_fields(portal.get(path), "Save"),
        **typed,
        **{"try": "yes"},
        params="aud=https://a.test",
    )
    assert ("It works" in words(tried), customer.reread(endpoint)["oauth2"]) == (True, None)
    assert parse_qs(issuer.server.requests[0].body)[b"aud"] == [b"https://a.test"]
    portal.post(path, **hidden_fields(tried, "Save"), **typed)
    customer.change(endpoint, oauth2=customer.reread(endpoint)["oauth2"] | {"scopes": ["more"]})
    customer.delivery(customer.emit(), status="succeeded", attempt_count=1)

    stack.workers[0].stop()
    new_key = "another key that is also long enough"
    both = json.dumps([new_key, SECRET_KEY])
    run_cli("reencrypt", env=stack.env | {"DISPATCHER_SECRET_KEY": both}, check=True)
    event, issuer.token = customer.emit(), "revoked"
    stack.add_workers(DISPATCHER_SECRET_KEY=new_key)
    wait_for(lambda: customer.deliveries(event=event["id"], status="succeeded"))
    assert len(issuer.server.requests) == 3


@ONE_DATABASE
@pytest.mark.slow
def test_a_frozen_worker_does_not_undo_a_later_rotation(start_stack, sink):
    stack, issuer = start_stack(DISPATCHER_REQUEST_TIMEOUT=1, DISPATCHER_LEASE=2), Issuer(sink)
    customer, [frozen] = stack.customer(), stack.workers
    customer.endpoint(issuer.hook, oauth2=issuer.settings | {"refresh_token": issuer.refresh_token})
    issuer.server.answer(lambda _: stack.freeze(frozen) or 500, issuer._issue)
    event = customer.emit()
    issuer.server.wait()
    stack.add_workers()
    customer.delivery(event, status="succeeded")
    frozen.send(signal.SIGCONT)
    frozen.stop()
    issuer.token = "revoked"
    customer.delivery(customer.emit(), status="succeeded", attempt_count=1)


@ONE_DATABASE
def test_a_rotated_token_stays_with_its_server_and_a_dead_one_is_named(customer, sink):
    issuer, elsewhere = Issuer(sink), sink.hook(Answer(400, b'{"error": "invalid_grant"}'), host="localhost")
    settings = issuer.settings | {"refresh_token": issuer.refresh_token}
    endpoint = customer.endpoint(issuer.hook, oauth2=settings)
    for client_id in ("ours", "renamed"):
        customer.change(endpoint, oauth2=settings | {"client_id": client_id})
        customer.delivery(customer.emit(), status="succeeded", attempt_count=1)
    other = customer.endpoint(sink.hook(), oauth2=settings | {"token_url": elsewhere.url})
    failed = customer.delivery(customer.emit(), other, status="failed")
    assert failed["last_error"].endswith("invalid_grant. Enter a new refresh token.")
    assert {parse_qs(each.body)[b"refresh_token"][0] for each in elsewhere.requests} == {b"refresh-token-0"}


@ONE_DATABASE
def test_the_log_keeps_a_request_whose_token_could_not_be_renewed(customer, sink):
    issuer = Issuer(sink)
    issuer.server.answer(issuer._issue, 500, issuer._issue)
    customer.endpoint(sink.hook(401, 200), oauth2=issuer.settings)
    first = customer.delivery(customer.emit(), status="succeeded")["attempts"][0]
    assert (first["error_code"], first["status_code"], first["request_headers"]["authorization"]) == (
        "token_error",
        401,
        "***",
    )


def test_secrets_and_tokens_show_nowhere_and_go_with_the_endpoint(stack, customer, api, sink):
    issuer = Issuer(sink)
    endpoint = customer.endpoint(
        issuer.hook, oauth2=issuer.settings | {"refresh_token": issuer.refresh_token}
    )
    delivery = customer.delivery(customer.emit(), status="succeeded")
    admin, theirs = (
        staff_visitor(stack, "admin"),
        select(tables.grants).where(tables.grants.c.customer_id == customer.id),
    )
    pages = [f"endpoints/{endpoint['id']}{rest}" for rest in ("", "/authentication")] + [
        f"deliveries/{delivery['id']}"
    ]
    with stack.services.database.read() as connection:
        [grant] = connection.execute(theirs).all()
    seen = [grant, endpoint, delivery, api.every("/v1/audit-log", customer=customer.id), stack.web.output]
    seen += [admin.get(f"customers/{customer.id}/{page}").text for page in pages]
    seen += [each.output for each in stack.workers] + [
        stack.redis.client.dump(key) for key in stack.redis.client.scan_iter()
    ]
    assert re.findall(r"s3cret|access-token|refresh-token", str(seen)) == []
    api.delete(f"/v1/endpoints/{endpoint['id']}")
    with stack.services.database.read() as connection:
        assert connection.execute(theirs).all() == []


@ONE_DATABASE
def test_kept_secrets_follow_no_url_to_another_server(stack, customer, api, sink):
    issuer, elsewhere = Issuer(sink), sink.hook(host="other.loopback.test")
    endpoint = customer.endpoint(issuer.hook, oauth2=issuer.settings)
    moved = {"oauth2": endpoint["oauth2"] | {"token_url": elsewhere.url}}
    assert api.patch(f"/v1/endpoints/{endpoint['id']}", moved, expect=422)["field"] == "oauth2.client_secret"
    support, path = staff_visitor(stack), f"customers/{customer.id}/endpoints/{endpoint['id']}/edit"
    refused = support.post(path, 422, **hidden_fields(support.get(path), "Save"), url=elsewhere.url)
    assert "must be removed before" in words(refused)


@ONE_DATABASE
@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"token_url": "https://[::1]/token"}, "oauth2.token_url"),
        ({"token_url": "login"}, "oauth2.token_url"),
        ({"client_secret": None}, "oauth2.client_secret"),
        ({"auth_method": "private_key_jwt"}, "oauth2.private_key"),
        ({"client_secret": None, "private_key": "not PEM"}, "oauth2.private_key"),
        ({"params": {"grant_type": "password"}}, "oauth2.params"),
    ],
)
def test_settings_that_cannot_work_are_refused(customer, api, sink, change, field):
    issuer = Issuer(sink)
    body = {"customer": customer.id, "url": issuer.hook.url, "oauth2": issuer.settings | change}
    assert api.post("/v1/endpoints", body, expect=422)["field"] == field


@ONE_DATABASE
def test_a_token_server_passes_the_guard_on_every_connection(stack, customer, sink):
    issuer = Issuer(sink)
    customer.endpoint(
        issuer.hook, oauth2=issuer.settings | {"token_url": "https://login.customer.test/token"}
    )
    stack.set_hosts({"login.customer.test": ["::1"]})
    assert "loopback address" in customer.delivery(customer.emit(), status="failed")["last_error"]


@ONE_DATABASE
@pytest.mark.parametrize("token_type", ["BearerToken", "bearer_token", "Bearer ", "jwt-bearer", "JWT", "bot"])
def test_a_bearer_token_may_go_by_another_name(customer, sink, token_type):
    issuer = Issuer(sink, token_type=token_type)
    customer.endpoint(issuer.hook, oauth2=issuer.settings)
    assert customer.delivery(customer.emit(), next_attempt_at=None)["last_error"] is None
    assert issuer.hook.requests[0].headers["authorization"] == "Bearer access-token-1"
