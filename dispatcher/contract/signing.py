"""The wire contract, Standard Webhooks, for the sender and the receiver alike."""

import base64
import hashlib
import hmac
import os
from typing import TYPE_CHECKING, Literal

from dispatcher.common.errors import Misconfigured

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SECRET_PREFIX = "whsec_"
PRIVATE_KEY_PREFIX = "whsk_"
PUBLIC_KEY_PREFIX = "whpk_"

Scheme = Literal["v1", "v2a"]
LegacyStyle = Literal["stripe", "github"]


def new_secret(scheme: Scheme = "v1") -> str:
    """A shared secret for `v1`, a private key for `v2a`."""
    return encode_key(SECRET_PREFIX if scheme == "v1" else PRIVATE_KEY_PREFIX, os.urandom(32))


def encode_key(prefix: str, key: bytes) -> str:
    return prefix + base64.b64encode(key).decode()


def decode_key(prefix: str, text: str) -> bytes:
    """The key's bytes, with or without its prefix and padding. Raises ValueError if it is not base64."""
    # Some providers show a secret with its version in front.
    encoded = text.removeprefix(f"v1,{prefix}").removeprefix(prefix).rstrip("=")
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def verification_key(secret: str) -> str:
    """What a receiver needs: a shared secret itself, or a private key's public half."""
    if not secret.startswith(PRIVATE_KEY_PREFIX):
        return secret
    return encode_key(PUBLIC_KEY_PREFIX, _private_key(secret).public_key().public_bytes_raw())


def signed_content(event_id: str, timestamp: int | str, body: bytes) -> bytes:
    return f"{event_id}.{timestamp}.".encode() + body


def asymmetric_digest(endpoint_id: str, content: bytes) -> bytes:
    """`v2a` binds the endpoint too, so a request cannot be replayed to another that trusts the key."""
    return hashlib.sha256(f"{endpoint_id}.".encode() + content).digest()


def sign(secret: str, content: bytes, endpoint_id: str = "") -> str:
    """One entry of the `webhook-signature` header; the secret's prefix decides the scheme."""
    if secret.startswith(PRIVATE_KEY_PREFIX):
        return encode_key("v2a,", _private_key(secret).sign(asymmetric_digest(endpoint_id, content)))
    return encode_key("v1,", hmac.digest(decode_key(SECRET_PREFIX, secret), content, "sha256"))


def signed_headers(
    secrets: list[str], event_id: str, timestamp: int, body: bytes, endpoint_id: str = ""
) -> dict[str, str]:
    content = signed_content(event_id, timestamp, body)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(sign(secret, content, endpoint_id) for secret in secrets),
    }


def stripe_digest(secret: str, timestamp: int | str, body: bytes) -> str:
    return hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hex()


def github_digest(secret: str, body: bytes) -> str:
    return hmac.digest(secret.encode(), body, "sha256").hex()


def legacy_signature(style: LegacyStyle, secret: str, timestamp: int, body: bytes) -> str:
    """The header value that a product's own earlier webhooks carried. The secret is used as typed."""
    if style == "stripe":
        return f"t={timestamp},v1={stripe_digest(secret, timestamp, body)}"
    return f"sha256={github_digest(secret, body)}"


def _private_key(secret: str) -> "Ed25519PrivateKey":
    try:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    except ImportError:  # The light client comes without it.
        raise Misconfigured("Signing with v2a needs another package: pip install cryptography") from None
    return Ed25519PrivateKey.from_private_bytes(decode_key(PRIVATE_KEY_PREFIX, secret))
