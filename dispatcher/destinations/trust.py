"""TLS contexts: the installation's, and one for each endpoint with a certificate or authority of its own."""

import os
import ssl
import sys
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import certifi
import gevent
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from gevent.event import AsyncResult
from gevent.util import wrap_errors

from dispatcher.common.errors import Misconfigured, Unavailable
from dispatcher.destinations import certificates
from dispatcher.destinations.credentials import Tls
from dispatcher.destinations.failures import CERTIFICATE_REQUIRED

# Each takes about 1 MB, for the public authorities.
_MOST_CONTEXTS = 250


class Identity(NamedTuple):
    endpoint_id: str
    certificate: str | None
    key: str | None
    ca: str | None

    @classmethod
    def of(cls, endpoint_id: str, tls: Tls | None) -> "Identity | None":
        return cls(endpoint_id, tls.certificate, tls.key, tls.ca) if tls else None


class TlsSocket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any) -> None:
        try:
            super().do_handshake(*arguments)
        except ssl.SSLError as error:
            # Before TLS 1.3, one alert means both "no cipher in common" and "no certificate from you".
            if (getattr(error, "reason", None) or "").endswith("ALERT_HANDSHAKE_FAILURE") and self.cipher():
                error.reason = CERTIFICATE_REQUIRED
            raise


class Contexts:
    """Kept for the `extras` benchmark: making a context costs more than the handshake that it is for."""

    def __init__(self, extra_authorities: str | None, alpn: Sequence[str] = ()) -> None:
        self._extra_authorities, self._alpn = extra_authorities, alpn
        self._shared = self._make(None)
        self._own = lru_cache(_MOST_CONTEXTS)(self._start_making)

    def get(self, identity: Identity | None) -> ssl.SSLContext:
        if identity is None:
            return self._shared
        made = cast(ssl.SSLContext | OSError, self._own(identity).get())
        if isinstance(made, ssl.SSLError):
            raise ssl.SSLError(*made.args)
        if isinstance(made, OSError):
            self._own.cache_clear()
            raise Unavailable(f"A client certificate cannot be loaded: {made}.")
        return made

    def _start_making(self, identity: Identity) -> "AsyncResult[Any]":
        """In a thread, since loading the public authorities takes tens of milliseconds."""
        return gevent.get_hub().threadpool.spawn(wrap_errors((OSError,), self._make), identity)

    def _make(self, identity: Identity | None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.sslsocket_class = TlsSocket
        context.set_alpn_protocols(self._alpn)
        if sys.version_info >= (3, 13):  # As its default context does, which is too strict in other ways.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(certifi.where())
        if self._extra_authorities:
            try:
                context.load_verify_locations(self._extra_authorities)
            except OSError as error:
                raise Misconfigured(
                    f"is not a readable PEM file: {error}", field="DISPATCHER_CA_BUNDLE"
                ) from None
        if identity and identity.ca:
            context.load_verify_locations(cadata=identity.ca)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # People often have only an intermediate.
        if identity and identity.certificate and identity.key:
            _load_identity(context, identity.certificate, identity.key)
        return context


@lru_cache(1)
def for_own_servers(extra_authorities: str | None) -> ssl.SSLContext:
    """For the mail server and the identity provider."""
    return Contexts(extra_authorities).get(None)


def _load_identity(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """Python takes them only from a file, so the key goes there under a password that is never stored."""
    password = os.urandom(24).hex().encode()
    locked = certificates.private_key(key).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password)
    )
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate.encode() + locked)
        context.load_cert_chain(file.name, password=password)
