"""A real SMTP server on loopback, which demands TLS and a password and keeps what it is given."""

import email
import ssl
from email import policy

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.processes import free_port
from tests.support.waiting import wait_for


class Mailbox:
    """`refusals` gives the reply for an address that is not to be taken."""

    def __init__(self, folder, scheme="smtp+starttls"):
        self.port, self.scheme, self.letters, self.refusals, self.refused = free_port(), scheme, [], {}, []
        authority, self._tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        authority.cert_pem.write_to_path(folder / "mail-ca.pem")
        self.settings = {
            "DISPATCHER_SMTP_URL": f"{scheme}://shop%40mail:pass%2Fword@127.0.0.1:{self.port}",
            "DISPATCHER_MAIL_FROM": "hooks@shop.example",
            "DISPATCHER_CA_BUNDLE": folder / "mail-ca.pem",
        }
        self._server = None

    def start(self):
        tls = {
            "smtp+starttls": {"tls_context": self._tls, "require_starttls": True},
            "smtps": {"ssl_context": self._tls, "auth_require_tls": False},
            "smtp": {"auth_require_tls": False},
        }[self.scheme]
        self._server = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail.test", authenticator=_authenticate, **tls
        )
        self._server.start()
        return self

    def stop(self):
        if self._server:
            self._server.stop()
        self._server = None

    async def handle_RCPT(self, _server, session, envelope, address, _options):  # noqa: N802
        if not session.authenticated:
            return "530 Authentication required"
        if address in self.refusals:
            self.refused.append(address)
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, session, envelope):  # noqa: N802
        letter = email.message_from_bytes(envelope.content, policy=policy.default)
        letter.raw, letter.recipients, letter.by_starttls = (
            envelope.content,
            envelope.rcpt_tos,
            bool(session.ssl),
        )
        letter.text, letter.html = (letter.get_body([kind]).get_content() for kind in ("plain", "html"))
        self.letters.append(letter)
        return "250 OK"

    def to(self, address):
        return [each for each in self.letters if each.recipients == [address]]

    def wait(self, address, count=1):
        wait_for(lambda: len(self.to(address)) >= count)
        return self.to(address)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def _authenticate(_server, _session, _envelope, _mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"shop@mail", b"pass/word"), handled=False)
