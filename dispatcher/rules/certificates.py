"""Reads the PEM that customers paste, and refuses what could never work."""

from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dispatcher.base import clock
from dispatcher.base.errors import Invalid
from dispatcher.contract import times
from dispatcher.contract.text import storable
from dispatcher.views import Certificate

WARNED_FOR = timedelta(days=14)
SMALLEST_RSA_BITS = 2048
_LARGEST_RSA_BITS = 4096


def tidy(pem: str | None) -> str | None:
    """As it may come from a form, a YAML file, or an environment variable with its newlines escaped."""
    lines = (pem or "").replace("\\n", "\n").lstrip("\ufeff").splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip()) or None


def chain(pem: str, field: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem.encode())
    except (ValueError, x509.InvalidVersion):
        raise Invalid("must be PEM, which starts with -----BEGIN CERTIFICATE-----.", field=field) from None


def only_certificates(pem: str, field: str) -> str:
    """A pasted file may hold a key too, which must not be stored where it is read back."""
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in chain(pem, field))


def private_key(pem: str, field: str = "key", *, is_checked: bool = True) -> Any:
    """Checking an RSA key takes a tenth of a second, so it is done once, when the key is saved."""
    if "ENCRYPTED" in pem:
        raise Invalid("is encrypted. Remove its passphrase with `openssl pkey -in key.pem`.", field=field)
    try:
        key = serialization.load_pem_private_key(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
        if is_checked:
            return key
        if getattr(key, "key_size", 0) > _LARGEST_RSA_BITS:
            raise Invalid(
                f"has more than {_LARGEST_RSA_BITS} bits, which would slow every connection.", field=field
            )
        return serialization.load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Invalid(
            "must be whole PEM, from -----BEGIN PRIVATE KEY----- to its END line.", field=field
        ) from None


def check_identity(certificate: str, key: str) -> None:
    own, public = (
        chain(certificate, "tls.certificate")[0],
        private_key(key, "tls.key", is_checked=False).public_key(),
    )
    if own.public_key() != public:
        raise Invalid(
            "does not belong to the certificate. In a chain, put the client's own certificate first.",
            field="tls.key",
        )
    if _is_weak(public):
        raise Invalid(
            f"is too weak. Use RSA with {SMALLEST_RSA_BITS} bits or more, or an elliptic curve.",
            field="tls.key",
        )
    _check_dates(own, "tls.certificate")


def check_authorities(pem: str) -> None:
    """A bundle may hold a root that has been replaced, so one that is in date is enough."""
    _check_dates(_longest_lived(pem), "tls.ca")


@lru_cache(maxsize=1000)
def described(certificate: str | None, ca: str | None) -> tuple[Certificate, ...]:
    def found() -> Iterator[tuple[Literal["client", "ca"], x509.Certificate]]:
        if certificate:
            yield "client", chain(certificate, "tls.certificate")[0]
        if ca:
            yield "ca", _longest_lived(ca)

    return tuple(
        Certificate(
            use=use, subject=storable(each.subject.rfc4514_string(), 300), expires_at=each.not_valid_after_utc
        )
        for use, each in found()
    )


def _is_weak(public: Any) -> bool:
    """A curve needs far fewer bits than RSA or DSA, and an Edwards key has no size to choose."""
    if isinstance(public, ec.EllipticCurvePublicKey) or not hasattr(public, "key_size"):
        return False
    return bool(public.key_size < SMALLEST_RSA_BITS)


def _longest_lived(pem: str) -> x509.Certificate:
    return max(chain(pem, "tls.ca"), key=lambda each: each.not_valid_after_utc)


def _check_dates(certificate: x509.Certificate, field: str) -> None:
    if certificate.not_valid_after_utc <= clock.now():
        raise Invalid(
            f"expired at {times.exact(certificate.not_valid_after_utc)}. Use a new one.", field=field
        )
    if certificate.not_valid_before_utc > clock.after(300):
        raise Invalid(f"is not valid until {times.exact(certificate.not_valid_before_utc)}.", field=field)
