"""When an OAuth2 token is renewed, and when it is kept."""

import json
import signal
from datetime import timedelta
from urllib.parse import parse_qs

import pytest
from sqlalchemy import select

from dispatcher.common import clock
from dispatcher.db import tables
from dispatcher.destinations.credentials import OAuth2
from dispatcher.engine.oauth_tokens import OAuthTokens
from dispatcher.engine.send import Sender
from tests.extras.issuer import Issuer, statuses
from tests.integration import ONE_DATABASE
from tests.support.sink import Answer
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"expires_in": "3600", "token_type": "bearer"},
        {"expires_in": None, "token_type": "BEARER", "id_token": "a" * 40_000},
    ],
    ids=["usual", "as text", "long and endless"],
)
def test_a_burst_asks_once_and_once_more_after_a_401(customer, sink, fields):
    issuer = Issuer(sink, **fields)
    customer.endpoint(
        issuer.hook, oauth2=issuer.settings | {"params": {"audience": "a b"}, "scopes": ["x y", "z"]}
    )
    for asked in (1, 2):
        customer.emit_many(60)
        assert (statuses(customer), len(issuer.server.requests)) == ({("succeeded", 1)}, asked)
        issuer.token = "revoked"
    wanted = {"grant_type": ["client_credentials"], "audience": ["a b"], "scope": ["x y z"]}
    assert parse_qs(issuer.server.requests[0].body.decode()) == wanted


def test_a_token_is_renewed_before_it_expires(stack, customer, sink, monkeypatch):
    issuer, start = Issuer(sink), clock.now()
    customer.endpoint(issuer.hook)
    tokens = OAuthTokens(stack.services, Sender(stack.services).destinations["http"].transport)
    source = tokens.of(customer.id, OAuth2(**issuer.settings, auth_method="client_secret_basic"), None)
    source.token()
    monkeypatch.setattr(clock, "now", lambda: start + timedelta(seconds=3590))
    assert source.token().access_token == "access-token-1"
    wait_for(lambda: source.token().access_token == "access-token-2")
    assert len(issuer.server.requests) == 2


def test_a_token_serves_until_its_end_while_renewals_fail(stack, customer, sink, monkeypatch):
    issuer, start = Issuer(sink), clock.now()
    customer.endpoint(issuer.hook)
    tokens = OAuthTokens(stack.services, Sender(stack.services).destinations["http"].transport)
    saved = issuer.settings | {"auth_method": "client_secret_basic", "refresh_token": issuer.refresh_token}

    def token_after(seconds, rejected=None, **changed):
        monkeypatch.setattr(clock, "now", lambda: start + timedelta(seconds=seconds))
        source = tokens.of(customer.id, OAuth2(**saved | changed), None)
        state = source.token(rejected)
        with source._renewing_early:
            return state.access_token, len(issuer.server.requests)

    assert token_after(0) == ("access-token-1", 1)
    issuer.refresh_token = "rotated in a failure"
    rotating = Answer(200, json.dumps({"refresh_token": issuer.refresh_token}).encode())
    issuer.server.answer(401, 503, rotating, Answer(429, headers={"retry-after": "30"}), 503)
    assert token_after(1, client_secret="mistyped for another endpoint") == (None, 2)
    assert [token_after(each) for each in (3550, 3570, 3580, 3591, 3599, 3601)] == [
        *(("access-token-1", asked) for asked in (3, 3, 4, 5, 5)),
        (None, 6),
    ]
    issuer.server.answer(issuer._issue, 503)
    assert token_after(3602) == ("access-token-2", 7)
    assert token_after(3603, rejected="access-token-2") == (None, 8)


@pytest.mark.slow
def test_an_endpoint_that_refuses_every_token_does_not_get_one_for_each_delivery(customer, sink):
    issuer = Issuer(sink)
    customer.endpoint(sink.hook(401), oauth2=issuer.settings)
    customer.emit_many(20)
    assert {each["cause"] for each in customer.settle()} == {"http_401"}
    assert 2 <= len(issuer.server.requests) <= 4  # One more for each ten seconds.


@ONE_DATABASE
def test_a_dead_token_is_renewed_after_a_403_too(customer, sink):
    issuer = Issuer(sink, expires_in=None)
    issuer.hook.answer(lambda request: 200 if issuer._guard(request).status == 200 else 403)
    customer.endpoint(issuer.hook, oauth2=issuer.settings)
    for asked in (1, 2, 3):
        customer.emit_many(10)
        assert (statuses(customer), len(issuer.server.requests)) == ({("succeeded", 1)}, asked)
        issuer.token = "revoked"


@ONE_DATABASE
@pytest.mark.slow
def test_an_endpoint_that_refuses_some_events_does_not_get_a_token_for_each(customer, sink):
    issuer, hook = Issuer(sink), sink.hook(lambda request: 403 if request.json["data"]["n"] % 3 else 200)
    customer.endpoint(hook, oauth2=issuer.settings)
    for n in range(16):
        customer.delivery(customer.emit(data={"n": n}), status="failed" if n % 3 else "succeeded")
    assert 2 <= len(issuer.server.requests) <= 4  # One more for each ten seconds.


@ONE_DATABASE
def test_a_token_that_dies_just_after_a_refused_event_fails_nothing(start_stack, sink):
    issuer, customer = (
        Issuer(sink, expires_in=None),
        start_stack(DISPATCHER_RETRY_BASE=3600, DISPATCHER_RETRY_CAP=3600).customer(),
    )
    issuer.hook.answer(
        lambda request: 200 if request.json["data"] != "no" and issuer._guard(request).status == 200 else 403
    )
    customer.endpoint(issuer.hook, oauth2=issuer.settings)
    customer.delivery(customer.emit(data="no"), status="failed")
    issuer.token = "revoked"
    assert customer.delivery(customer.emit(), attempt_count=1)["status"] != "failed"


def make_due(stack, customer):
    """Brings the stored token to the last part of its life, for workers that start afterwards."""
    encryptor, theirs = stack.services.encryptor, tables.grants.c.customer_id == customer.id
    with stack.services.database.write() as connection:
        state = json.loads(encryptor.decrypt(connection.scalar(select(tables.grants.c.tokens).where(theirs))))
        due = json.dumps(state | {"renew_at": clock.now().isoformat()}).encode()
        connection.execute(tables.grants.update().where(theirs).values(tokens=encryptor.encrypt(due)))


@pytest.mark.slow
def test_deliveries_do_not_wait_for_an_early_renewal_but_a_stopping_worker_does(start_stack, sink):
    stack, issuer = start_stack(DISPATCHER_REQUEST_TIMEOUT=50, DISPATCHER_LEASE=100), Issuer(sink)
    customer = stack.customer()
    customer.endpoint(issuer.hook, oauth2=issuer.settings | {"refresh_token": issuer.refresh_token})
    customer.delivery(customer.emit(), status="succeeded")
    stack.workers[0].stop()
    make_due(stack, customer)
    issuer.server.hold()
    stack.add_workers(2)
    customer.emit_many(30)
    assert statuses(customer) == {("succeeded", 1)}
    issuer.server.wait(2)
    assert (issuer.server.in_flight, len(issuer.server.requests)) == (1, 2)

    # The answer that is still to come holds the only copy of the next refresh token.
    for worker in stack.workers[1:]:
        worker.send(signal.SIGTERM)
    wait_for(lambda: len(stack.logged("worker_stopped")) == 3)
    issuer.server.release()
    wait_for(lambda: all(each.popen.poll() is not None for each in stack.workers))
    issuer.token = "revoked"
    stack.add_workers()
    customer.delivery(customer.emit(), status="succeeded", attempt_count=1)


@ONE_DATABASE
def test_one_refused_event_and_a_failing_token_server_do_not_cost_the_others_their_token(customer, sink):
    issuer, hook = Issuer(sink), sink.hook(lambda request: 403 if request.json["data"] == "no" else 200)
    issuer.server.answer(issuer._issue, 503)
    customer.endpoint(hook, oauth2=issuer.settings)
    customer.delivery(customer.emit(data="no"), status="failed", cause="token_error")
    customer.delivery(customer.emit(), status="succeeded", attempt_count=1)
