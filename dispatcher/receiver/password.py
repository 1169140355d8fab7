"""Admits whoever gives the API key to the inbox page and the metrics, and slows down guessing."""

import hmac
import math
import time
from collections import Counter
from collections.abc import Callable

import flask

_GUESSES = 10
_WINDOW_SECONDS = 60


class Password:
    """Guesses are counted in memory, by each process, so that a stranger causes no writes."""

    def __init__(self, key: str | None, now: Callable[[], float] = time.monotonic) -> None:
        self._key = key
        self._now = now
        self._wrong: Counter[str | None] = Counter()
        self._window_end = -math.inf

    def authorize(self) -> bool | flask.Response:
        if not self._key:
            return _refusal("Set DISPATCHER_API_KEY to open the inbox page and the metrics.", 403)
        now, address = self._now(), flask.request.remote_addr
        if now >= self._window_end:
            self._wrong, self._window_end = Counter(), now + _WINDOW_SECONDS
        # Before the comparison, or the answer would still tell a right guess from a wrong one.
        if self._wrong[address] >= _GUESSES:
            wait = math.ceil(self._window_end - now)
            return _refusal(f"Too many wrong passwords. Wait {wait} s.", 429, {"Retry-After": str(wait)})
        credentials = flask.request.authorization
        if given := credentials and (credentials.token or credentials.password):
            if hmac.compare_digest(given.encode(errors="replace"), self._key.encode()):
                return True
            self._wrong[address] += 1
        challenge = {"WWW-Authenticate": 'Basic realm="Webhook inbox"'}
        return _refusal("Give DISPATCHER_API_KEY as the password, or as a bearer token.", 401, challenge)


def _refusal(text: str, status: int, headers: dict[str, str] | None = None) -> flask.Response:
    return flask.Response(f"{text}\n", status, headers, mimetype="text/plain")
