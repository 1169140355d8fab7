"""Lets a command find out whether an address leads to a `web` of its own installation.

The challenge is a random word, encrypted with the secret key. Only a `web` with that key can repeat the
word, and a caller without the key learns nothing, not even the release.
"""

from dispatcher.common.release import release
from dispatcher.engine.services import Services

_PURPOSE = "challenge"


def make(services: Services, word: str) -> str:
    return services.encryptor.encrypt(word.encode(), _PURPOSE).rstrip("=")


def respond(services: Services, challenge: str) -> dict[str, str]:
    # Of any age, since a wrong clock must not look like a wrong key.
    word = services.encryptor.decrypt_recent(challenge, _PURPOSE, None) if challenge else None
    return {"word": word.decode(), "release": release()} if word else {}
