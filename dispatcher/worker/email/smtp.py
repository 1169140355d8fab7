"""The connection to the installation's mail server."""

import smtplib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import unquote, urlsplit

from dispatcher.common.errors import Problem
from dispatcher.common.settings import Settings
from dispatcher.contract.text import storable
from dispatcher.destinations import trust
from dispatcher.worker.email.composing import sender

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_TIMEOUT_SECONDS = 20


class Down(Problem):
    """The server takes no letter at all, which is no letter's fault."""


class Refused(Problem):
    """It did not take this one. Its words may quote the address, so they are not for the log."""

    def __init__(self, reply: int, words: bytes | str) -> None:
        super().__init__(f"The mail server refused the e-mail: {_said(reply, words)}")
        self.reply = reply


@contextmanager
def connected(settings: Settings) -> Iterator[smtplib.SMTP]:
    """Raises Down. With `smtp+starttls`, a server that offers no TLS is told nothing."""
    url, name = urlsplit(settings.smtp_url or ""), sender(settings).domain
    place = url.hostname or "", url.port or _PORTS[url.scheme], name
    context = None if url.scheme == "smtp" else trust.for_own_servers(settings.ca_bundle)
    try:
        if url.scheme == "smtps":
            server: smtplib.SMTP = smtplib.SMTP_SSL(*place, timeout=_TIMEOUT_SECONDS, context=context)
        else:
            server = smtplib.SMTP(*place, timeout=_TIMEOUT_SECONDS)
        with closing(server):
            if url.scheme == "smtp+starttls":
                server.starttls(context=context)
            if url.username:
                server.login(unquote(url.username), unquote(url.password or ""))
            yield server
            with suppress(OSError):
                server.quit()
    except smtplib.SMTPResponseException as error:
        raise Down(f"The mail server answered {_said(error.smtp_code, error.smtp_error)}") from None
    except OSError as error:
        raise Down(f"The mail server at {place[0]}:{place[1]} failed: {storable(str(error), 300)}") from None


def send(server: smtplib.SMTP, settings: Settings, address: str, message: bytes) -> None:
    """Raises Refused. Any other error is for `connected` to word."""
    try:
        server.sendmail(sender(settings).addr_spec, [address], message)
    except smtplib.SMTPRecipientsRefused as error:
        raise Refused(*error.recipients[address]) from None
    except smtplib.SMTPDataError as error:
        raise Refused(error.smtp_code, error.smtp_error) from None


def _said(reply: int, words: bytes | str) -> str:
    return f"{reply} {storable(words if isinstance(words, str) else words.decode(errors='replace'), 300)}"
