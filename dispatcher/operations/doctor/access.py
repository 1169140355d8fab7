"""Checks how people and the installation reach each other: the public URL, e-mail and signing in."""

import secrets
import ssl
import urllib.request
from http.client import HTTPException
from urllib.parse import urlsplit

import msgspec

from dispatcher.common.errors import Unauthenticated
from dispatcher.common.release import release
from dispatcher.contract.masking import without_password
from dispatcher.contract.text import plural
from dispatcher.destinations import trust
from dispatcher.engine import smtp
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import openid, staff
from dispatcher.operations.doctor.findings import Finding, Findings, ok, problem, skipped, warning
from dispatcher.operations.installation import challenges

_TIMEOUT_SECONDS = 10
_LONGEST_RESPONSE = 1000


class _Health(msgspec.Struct):
    status: str
    word: str = ""
    release: str = ""


def public_url(services: Services) -> Findings:
    settings = services.settings
    if not settings.configured_public_url:
        yield warning(
            f"DISPATCHER_PUBLIC_URL is not set, so links lead to {settings.local_url}.",
            "Set it to the https:// address at which browsers reach `web`.",
        )
        return
    url = without_password(settings.public_url)
    if urlsplit(url).scheme != "https":
        yield warning(
            f"{url} is plain HTTP, so portal links and passwords travel unencrypted.",
            "Put an HTTPS proxy in front of `web`, and set DISPATCHER_PUBLIC_URL to its address.",
        )
    yield _leads_here(services, url)


def _leads_here(services: Services, url: str) -> Finding:
    word = secrets.token_hex(16)
    correct = "Correct DISPATCHER_PUBLIC_URL, or the proxy's route to `web`."
    try:
        status, body = _get(services, f"{url}/healthz?challenge={challenges.make(services, word)}")
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            remedy = "Replace the certificate, or name its private authority in DISPATCHER_CA_BUNDLE."
            return problem(f"{url} has a certificate that is not trusted.", remedy, cause.verify_message)
        remedy = "Start `dispatcher web` and its proxy, or correct DISPATCHER_PUBLIC_URL."
        return problem(f"{url} cannot be reached from this machine.", remedy, str(cause))
    if status != 200:
        return problem(f"{url}/healthz responds with {status}.", correct)
    try:
        health = msgspec.json.decode(body, type=_Health)
    except msgspec.DecodeError:
        return problem(f"{url}/healthz leads to something other than a dispatcher.", correct)
    if health.word != word:
        return problem(
            f"{url} leads to another installation, or to a `web` with another key or an earlier release.",
            f"{correct} If both are right, restart `web` with this release and this DISPATCHER_SECRET_KEY.",
        )
    if health.release != release():
        summary = f"{url} leads to this installation, but its `web` runs release {health.release}."
        return warning(summary, "Install the same release everywhere, and restart `web`.")
    return ok(f"{url} leads to this installation.")


def _get(services: Services, url: str) -> tuple[int, bytes]:
    """It follows no redirect, since links must work as they are written."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(
        urllib.request.HTTPSHandler(context=trust.for_own_servers(services.settings.ca_bundle))
    )
    opener.addheaders = [("User-Agent", f"webhook-dispatcher/{release()}")]  # Some firewalls refuse Python's.
    with opener.open(url, timeout=_TIMEOUT_SECONDS) as response:
        return response.status, response.read(_LONGEST_RESPONSE)


def mail(services: Services) -> Findings:
    if not services.settings.smtp_url:
        yield skipped("DISPATCHER_SMTP_URL is not set, so customers get no e-mail.")
        return
    url = urlsplit(services.settings.smtp_url)
    if url.scheme == "smtp" and url.username:
        remedy = "Start DISPATCHER_SMTP_URL with smtp+starttls:// or smtps://."
        yield warning("The mail server's password travels unencrypted.", remedy)
    try:
        with smtp.connected(services.settings):
            done = "our connection and our password" if url.username else "our connection"
    except smtp.ServerDown as error:
        remedy = "Correct DISPATCHER_SMTP_URL, or see that the mail server is running."
        yield problem("No e-mail can be sent.", remedy, str(error))
    else:
        yield ok(f"The mail server accepts {done}. `dispatcher mail test` sends a sample.")


def accounts(services: Services) -> Findings:
    able = [each for each in staff.list_accounts(services, SYSTEM) if each.signs_in_by]
    if services.settings.oidc_issuer:
        yield ok("Staff get their accounts through single sign-on.")
    elif able:
        yield ok(f"{plural(len(able), 'member')} of staff can sign in to the console.")
    else:
        remedy = "Run `dispatcher staff add EMAIL --role admin`, or set up single sign-on."
        yield warning("Nobody can sign in to the console.", remedy)


def identity_provider(services: Services) -> Findings:
    if not services.settings.oidc_issuer:
        yield skipped("DISPATCHER_OIDC_ISSUER is not set.")
        return
    unused = secrets.token_urlsafe(32)
    try:
        openid.authorization_url(services.settings, unused, unused, unused)
    except Unauthenticated as error:
        remedy = "Correct DISPATCHER_OIDC_ISSUER. Until then, `dispatcher staff link` lets someone in."
        yield problem("Nobody can use single sign-on.", remedy, str(error))
    else:
        yield ok("The identity provider responds. Only a sign-in can test the client's id and secret.")
