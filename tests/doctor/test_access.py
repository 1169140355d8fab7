"""The checks of the public URL, of mail and of signing in."""

import json
import ssl
import threading
from contextlib import closing, contextmanager

import pytest
import requests
import trustme
from werkzeug.serving import make_server

from dispatcher.common.settings import Settings
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import staff, staff_links
from dispatcher.operations.doctor import access
from dispatcher.web.app import create_app
from tests.integration import ONE_DATABASE
from tests.security.issuer import CLIENT_ID, Issuer
from tests.support.mailbox import Mailbox
from tests.support.stack import SECRET_KEY


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


@contextmanager
def serving(app, tls=None):
    server = make_server("127.0.0.1", 0, app, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@ONE_DATABASE
def test_a_public_url_over_https(examine, stack, tls, tmp_path):
    with serving(create_app(stack.services), tls) as url:
        examine(DISPATCHER_PUBLIC_URL=url, DISPATCHER_CA_BUNDLE=tmp_path / "ca.pem").passes("public url")
        examine(DISPATCHER_PUBLIC_URL=url).says(
            "public url", "problem", "not trusted", "DISPATCHER_CA_BUNDLE"
        )


@ONE_DATABASE
def test_a_public_url_must_lead_to_a_web_with_our_key_and_release(examine, stack, monkeypatch):
    examine().says("public url", "warning", "is not set")
    report = examine(DISPATCHER_PUBLIC_URL=stack.url)
    report.says("public url", "warning", "plain HTTP")
    report.says("public url", "ok", "leads to this installation")
    # During a rotation of the key.
    report = examine(
        DISPATCHER_PUBLIC_URL=stack.url, DISPATCHER_SECRET_KEY=json.dumps([SECRET_KEY, "x" * 32])
    )
    report.says("public url", "ok", "leads to this installation")
    report = examine(DISPATCHER_PUBLIC_URL=stack.url, DISPATCHER_SECRET_KEY="x" * 32)
    report.says("public url", "problem", "another installation")
    examine(DISPATCHER_PUBLIC_URL=f"{stack.url}/hooks").says("public url", "problem", "responds with 404")
    monkeypatch.setattr(access, "release", lambda: "9.9")
    examine(DISPATCHER_PUBLIC_URL=stack.url).says("public url", "warning", "its `web` runs release")


@ONE_DATABASE
@pytest.mark.parametrize("challenge", ["", "word", "gAAAA", "é\x00"])
def test_a_caller_without_the_key_learns_nothing(stack, challenge):
    assert requests.get(f"{stack.url}/healthz", {"challenge": challenge}).json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("status", "words"), [("200 OK", "something other than a dispatcher"), ("302 Found", "responds with 302")]
)
def test_a_public_url_that_leads_to_another_site(examine, status, words):
    def site(_environ, start_response):
        start_response(status, [("Location", "/login")])
        return [b"<h1>Shop</h1>"]

    with serving(site) as url:
        examine(DISPATCHER_PUBLIC_URL=url).says("public url", "problem", words)


def test_mail_signs_in_and_sends_nothing(examine, tmp_path):
    examine().says("mail", "skipped", "is not set")
    with Mailbox(tmp_path) as mailbox:
        examine(**mailbox.settings).passes("mail")
        wrong = mailbox.settings["DISPATCHER_SMTP_URL"].replace("word", "hush")
        report = examine(**mailbox.settings | {"DISPATCHER_SMTP_URL": wrong})
        report.says("mail", "problem", "535")
        assert "hush" not in repr(report)
        examine(**mailbox.settings | {"DISPATCHER_CA_BUNDLE": ""}).says("mail", "problem", "CERTIFICATE")
    assert mailbox.letters == []
    with Mailbox(tmp_path, "smtp") as plain:
        examine(**plain.settings).says("mail", "warning", "unencrypted")


def test_someone_must_be_able_to_sign_in(examine, migrated_database, redis):
    given = {"DATABASE_URL": migrated_database(), "REDIS_URL": redis.url}
    with closing(Services(Settings.from_env(given))) as services:
        staff_links.invite(services, SYSTEM, "invited@example.com", "admin", "token")
        examine(**given).says("sign-in", "warning", "Nobody", "dispatcher staff add")
        staff.add(services, SYSTEM, "ada@example.com", "admin", staff.new_password())
    examine(**given).says("sign-in", "ok", "1 member of staff")


@ONE_DATABASE
def test_single_sign_on(examine, migrated_database, tls, tmp_path):
    with Issuer(tls) as issuer:
        given = {
            "DATABASE_URL": migrated_database(),
            "DISPATCHER_OIDC_ISSUER": issuer.url,
            "DISPATCHER_OIDC_CLIENT_ID": CLIENT_ID,
            "DISPATCHER_OIDC_ROLES": "eng=admin",
        }
        examine(**given).says("single sign-on", "problem", "DISPATCHER_CA_BUNDLE")
        given["DISPATCHER_CA_BUNDLE"] = tmp_path / "ca.pem"
        examine(**given).passes("sign-in", "single sign-on")
        issuer.metadata = {"issuer": f"{issuer.url}/other"}
        examine(**given).says("single sign-on", "problem", "another issuer")
