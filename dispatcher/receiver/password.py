"""Admits whoever gives the API key to the inbox page and the metrics, and slows down guessing."""

import hmac
import math
import threading
import time
from datetime import timedelta

import flask

from dispatcher.db.database import Database
from dispatcher.db.throttle import Throttle
from dispatcher.receiver.tables import sign_in_tries

_WINDOW, _MOST_TRIES = timedelta(minutes=1), 10
_THROTTLE = Throttle(sign_in_tries, _WINDOW, {("address",): _MOST_TRIES})


class Password:
    """The key comes with every request, so only a wrong one is written down."""

    def __init__(self, key: str | None, database: Database) -> None:
        self._key = key
        self._database = database
        # Or guesses that are sent all at once would be compared before any of them was counted.
        self._one_at_a_time = threading.Lock()
        # By address, until when it must wait for a wrong guess that is not written down, or not yet.
        self._uncounted: dict[str, float] = {}

    def authorize(self) -> bool | flask.Response:
        if not self._key:
            return plain_text("Set DISPATCHER_API_KEY to open the inbox page and the metrics.", 403)
        address, credentials = flask.request.remote_addr or "", flask.request.authorization
        if given := credentials and (credentials.token or credentials.password):
            with self._one_at_a_time:
                # Before the comparison, or the response would still tell a right guess from a wrong one.
                if wait := self._wait(address):
                    return plain_text(
                        f"Too many wrong passwords. Wait {wait} s.", 429, {"Retry-After": str(wait)}
                    )
                if hmac.compare_digest(given.encode(errors="replace"), self._key.encode()):
                    return True
                self._uncounted[address] = time.monotonic() + _WINDOW.total_seconds() / _MOST_TRIES
            _THROTTLE.count(self._database, address=address)
            self._uncounted.pop(address, None)
        challenge = {"WWW-Authenticate": 'Basic realm="Webhook inbox"'}
        return plain_text("Give DISPATCHER_API_KEY as the password, or as a bearer token.", 401, challenge)

    def _wait(self, address: str) -> int:
        uncounted = math.ceil(self._uncounted.get(address, 0) - time.monotonic())
        return max(uncounted, _THROTTLE.wait(self._database, address=address))


def plain_text(text: str, status: int = 200, headers: dict[str, str] | None = None) -> flask.Response:
    return flask.Response(f"{text}\n", status, headers, mimetype="text/plain")
