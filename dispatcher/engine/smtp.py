"""The connection to the installation's mail server."""

import smtplib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.headerregistry import Address
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

from dispatcher.common.errors import Problem
from dispatcher.common.settings import Settings
from dispatcher.contract.text import storable
from dispatcher.destinations import trust

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_TIMEOUT_SECONDS = 20


class ServerDown(Problem):
    """The server cannot be reached or takes no e-mail at all."""


class Rejected(Problem):
    """The server rejected one e-mail. Its reply may quote the address, so only the code is logged."""

    def __init__(self, reply: int, words: bytes | str) -> None:
        super().__init__(f"The mail server refused the e-mail: {_quoted(reply, words)}")
        self.reply = reply


def sender(settings: Settings) -> Address:
    name, address = parseaddr(settings.mail_from or "")
    return Address(storable(name or settings.product_name or "", 200), *address.rsplit("@", 1))


@contextmanager
def connected(settings: Settings) -> Iterator[smtplib.SMTP]:
    """Raises ServerDown. With `smtp+starttls`, a server that offers no TLS is sent nothing."""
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
        raise ServerDown(f"The mail server answered {_quoted(error.smtp_code, error.smtp_error)}") from None
    except OSError as error:
        reason = storable(str(error), 300)
        raise ServerDown(f"The mail server at {place[0]}:{place[1]} failed: {reason}") from None


def send(server: smtplib.SMTP, settings: Settings, address: str, message: bytes) -> None:
    """Raises Rejected. Any other error is for `connected` to describe."""
    try:
        server.sendmail(sender(settings).addr_spec, [address], message)
    except smtplib.SMTPRecipientsRefused as error:
        raise Rejected(*error.recipients[address]) from None
    except smtplib.SMTPDataError as error:
        raise Rejected(error.smtp_code, error.smtp_error) from None


def _quoted(reply: int, words: bytes | str) -> str:
    return f"{reply} {storable(words if isinstance(words, str) else words.decode(errors='replace'), 300)}"
