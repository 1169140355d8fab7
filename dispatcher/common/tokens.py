"""Bearer tokens. Each is 256 random bits, so a plain SHA-256 of it is safe to store."""

import hashlib
import secrets


def new(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(32)}"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
