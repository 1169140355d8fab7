"""Admits whoever gives the API key to the inbox page and the metrics, and slows down guessing."""

import hmac
import threading
from datetime import timedelta

import flask

from dispatcher.receiver.tables import sign_in_tries
from dispatcher.store.database import Database
from dispatcher.store.throttle import Throttle

_THROTTLE = Throttle(sign_in_tries, timedelta(minutes=1), {("address",): 10})


class Password:
    """The key comes with every request, so only a wrong one is written down."""

    def __init__(self, key: str | None, database: Database) -> None:
        self._key = key
        self._database = database
        # Or guesses that are sent all at once would be compared before any of them was counted.
        self._one_at_a_time = threading.Lock()

    def authorize(self) -> bool | flask.Response:
        if not self._key:
            return _refusal("Set DISPATCHER_API_KEY to open the inbox page and the metrics.", 403)
        address, credentials = flask.request.remote_addr or "", flask.request.authorization
        if given := credentials and (credentials.token or credentials.password):
            with self._one_at_a_time:
                # Before the comparison, or the answer would still tell a right guess from a wrong one.
                if wait := _THROTTLE.wait(self._database, address=address):
                    return _refusal(
                        f"Too many wrong passwords. Wait {wait} s.", 429, {"Retry-After": str(wait)}
                    )
                if hmac.compare_digest(given.encode(errors="replace"), self._key.encode()):
                    return True
                _THROTTLE.count(self._database, address=address)
        challenge = {"WWW-Authenticate": 'Basic realm="Webhook inbox"'}
        return _refusal("Give DISPATCHER_API_KEY as the password, or as a bearer token.", 401, challenge)


def _refusal(text: str, status: int, headers: dict[str, str] | None = None) -> flask.Response:
    return flask.Response(f"{text}\n", status, headers, mimetype="text/plain")
