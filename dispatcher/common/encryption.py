"""Encrypts what must be stored but stay secret. The first key encrypts; any of them decrypts."""

import base64
import hmac
from collections.abc import Sequence
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from dispatcher.common.errors import Misconfigured

_STORAGE = "storage"


class Encryptor:
    def __init__(self, secret_keys: Sequence[str]) -> None:
        self._secret_keys = secret_keys
        self._cipher = cache(self._make_cipher)  # For `bench hanging`, which fills the cores.

    def keys_for(self, purpose: str) -> list[bytes]:
        """Newest first. Each purpose has keys of its own, so one use cannot forge another's tokens."""
        if not self._secret_keys:
            raise Misconfigured(
                "is required. Set it to 32 or more random characters, as from `openssl rand -hex 32`.",
                field="DISPATCHER_SECRET_KEY",
            )
        return [hmac.digest(key.encode(), purpose.encode(), "sha256") for key in self._secret_keys]

    def encrypt(self, plain: bytes, purpose: str = _STORAGE) -> str:
        return self._cipher(purpose).encrypt(plain).decode()

    def decrypt(self, encrypted: str) -> bytes:
        try:
            return self._cipher(_STORAGE).decrypt(encrypted)
        except InvalidToken:
            raise Misconfigured(
                "does not open this database's secrets. Add the key that it had before to the list.",
                field="DISPATCHER_SECRET_KEY",
            ) from None

    def decrypt_recent(self, encrypted: str, purpose: str, seconds: int | None) -> bytes | None:
        """For what comes back from a browser. None if it is not ours, or is older than `seconds`."""
        padded = encrypted + "=" * (-len(encrypted) % 4)  # A link does better without.
        try:
            return self._cipher(purpose).decrypt(padded.encode(), ttl=seconds)
        except InvalidToken:
            return None

    def _make_cipher(self, purpose: str) -> MultiFernet:
        return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in self.keys_for(purpose)])
