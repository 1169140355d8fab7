"""Keeps one link for each endpoint, and publishes its concurrent deliveries together."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import gevent

from dispatcher.common.settings import Settings
from dispatcher.db.group_commit import GroupCommit
from dispatcher.destinations import failures, rejections
from dispatcher.destinations.brokers.wire import Unintelligible
from dispatcher.destinations.interface import Message
from dispatcher.destinations.outcomes import Outcome, Response
from dispatcher.destinations.sockets import NETWORK_ERRORS, Dialer
from dispatcher.destinations.trust import Contexts, Identity

_MOST_IDLE = 500
# A new link learns of new partitions, and meets the guard and the broker's rules again.
_OLDEST_SECONDS = 300
_BYTES_AT_ONCE = 256 << 10


class Refused(Exception):
    """It holds for every message that has no outcome yet, and ends the link.

    It `may_be_stale` if an older link can meet it where a new one would not, and nothing was stored.
    """

    def __init__(self, code: str, place: str, said: str = "", *, may_be_stale: bool = False) -> None:
        self.outcome, self.may_be_stale = rejections.outcome(code, place, said), may_be_stale


class Link(Protocol):
    def __init__(self, dialer: Dialer) -> None: ...

    def publish(self, messages: Sequence[Message]) -> Iterator[tuple[str, Outcome]]:
        """Connects if it must. Yields each event's id with its outcome, as the broker gives them."""

    def close(self) -> None: ...


def confirmed(words: str) -> Outcome:
    return Outcome("succeeded", response=Response(headers={}, body=words))


class Broker:
    link: type[Link]
    # As the log and its sentences name them.
    method: str
    protocol: str

    def __init__(self, settings: Settings) -> None:
        self._settings, self._contexts = settings, Contexts(settings.ca_bundle)
        # The least recently used comes first.
        self._lines: dict[object, _Line] = {}

    def send(self, message: Message) -> Outcome:
        secrets = message.credentials
        identity = Identity.of(message.endpoint_id, secrets.tls)
        key = (
            message.endpoint_id,
            message.url,
            identity,
            *secrets.login.items(),
            *secrets.login_secrets.items(),
        )
        line = self._lines.pop(key, None) or _Line(self, Dialer(self._settings, self._contexts, identity))
        self._lines[key] = line
        outcome = line.send(message)
        if len(self._lines) > _MOST_IDLE and not (oldest := next(iter(self._lines.items())))[1].users:
            self._lines.pop(oldest[0]).close()
        # A copy, since a failure is shared by all who were in the same batch.
        return dataclasses.replace(
            outcome,
            response=dataclasses.replace(outcome.response),
            method=self.method,
            sent_headers=message.attributes,
        )

    def tidy(self, idle_seconds: float) -> None:
        idle = [key for key, line in self._lines.items() if not line.users]
        since = time.monotonic() - idle_seconds
        for key in {*idle[:-_MOST_IDLE], *(each for each in idle if self._lines[each].used_at <= since)}:
            self._lines.pop(key).close()


class _Line:
    def __init__(self, broker: Broker, dialer: Dialer) -> None:
        self._broker, self._dialer = broker, dialer
        self._link: Link | None = None
        self._together = GroupCommit(self._send_all, limit=_BYTES_AT_ONCE, weigh=_size, gather=gevent.sleep)
        self._opened_at = self.used_at = time.monotonic()
        self.users = 0

    def send(self, message: Message) -> Outcome:
        self.users += 1
        try:
            return self._together((message, time.monotonic() + self._dialer.settings.request_timeout))
        finally:
            self.users, self.used_at = self.users - 1, time.monotonic()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _send_all(self, waiting: list[tuple[Message, float]]) -> list[Outcome]:
        """By the first one's deadline, which is the earliest."""
        dialer, messages = self._dialer, [message for message, _ in waiting]
        outcomes: dict[str, Outcome] = {}
        if time.monotonic() - self._opened_at > _OLDEST_SECONDS:
            self.close()
        try:
            with gevent.Timeout(max(waiting[0][1] - time.monotonic(), 0)):
                self._publish(messages, outcomes)
            return [outcomes[each.event_id] for each in messages]
        except Unintelligible:
            words = f"does not answer in {self._broker.protocol}; check the port, and whether it takes TLS"
            failure = failures.Failure("invalid_response", f"The server at {dialer.host} {words}.")
        except NETWORK_ERRORS as error:
            failure = dialer.explain(error)
        if failure.code == "connection_closed":
            failure = failure._replace(
                sentence=f"{failure.sentence} Check whether it needs credentials, or TLS on that port."
            )
        return [
            outcomes.get(each.event_id) or Outcome("retry", *failure, overloaded=True) for each in messages
        ]

    def _publish(self, messages: list[Message], outcomes: dict[str, Outcome]) -> None:
        was_open = self._link is not None
        if self._link is None:
            self._link, self._opened_at = self._broker.link(self._dialer), time.monotonic()
        try:
            for event_id, outcome in self._link.publish(messages):
                outcomes[event_id] = outcome
        except BaseException as error:
            self.close()
            left = [each for each in messages if each.event_id not in outcomes]
            refusal = error.outcome if isinstance(error, Refused) else None
            if refusal and refusal.result == "failed" and len(left) > 1:  # The fault of only one of them.
                for each in left:
                    self._publish([each], outcomes)
            elif was_open and (
                error.may_be_stale if isinstance(error, Refused) else failures.was_disconnected(error)
            ):
                self._publish(left, outcomes)
            elif refusal:
                outcomes.update((each.event_id, refusal) for each in left)
            else:
                raise


def _size(waiting: tuple[Message, float]) -> int:
    return len(waiting[0].body) + 500
