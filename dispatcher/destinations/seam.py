"""All that the rest of the dispatcher knows of a destination."""

from typing import NamedTuple, Protocol

from dispatcher.base.settings import Settings
from dispatcher.rules.credentials import Credentials
from dispatcher.rules.outcomes import Outcome


class Message(NamedTuple):
    """`headers` are ours, and hold the signature of `body` at the time `signed_at`."""

    url: str
    body: bytes
    headers: dict[str, str]
    signed_at: int
    credentials: Credentials
    retry_client_errors: bool


class Destination(Protocol):
    """A worker has one of each kind that it has used, which all of its jobs share."""

    def __init__(self, settings: Settings) -> None: ...

    @staticmethod
    def check(url: str, settings: Settings) -> None:
        """Raises Invalid if an endpoint may not be saved with this URL."""

    def send(self, message: Message) -> Outcome:
        """Whatever the other side does is an Outcome. An outage on our side raises Unavailable."""

    def tidy(self) -> None:
        """Closes what has been idle for long. It is called every few seconds."""
