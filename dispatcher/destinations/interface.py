"""All that the rest of the dispatcher knows of a destination."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from dispatcher.common.settings import Settings
from dispatcher.contract.urls import Origin
from dispatcher.destinations.credentials import Credentials
from dispatcher.destinations.outcomes import Outcome

# How long a worker keeps a connection that it is not using.
IDLE_SECONDS = 30


class Message(NamedTuple):
    """`headers` are ours, and hold the signature of `body` at the time `signed_at`."""

    url: str
    body: bytes
    headers: dict[str, str]
    signed_at: int
    credentials: Credentials
    retry_client_errors: bool
    endpoint_id: str
    event_type: str
    # Messages that share it must stay in order. On an unordered endpoint, no two do.
    group: str
    # The same for a delivery's retries, and another once it has been resent.
    deduplication_id: str
    method: str = "POST"
    # A transformation's.
    own_headers: Mapping[str, str] = {}
    token: str | None = None

    @property
    def event_id(self) -> str:
        return self.headers["webhook-id"]

    @property
    def content_type(self) -> str:
        return self.own_headers.get("content-type", "application/json")

    @property
    def attributes(self) -> dict[str, str]:
        """What a queue or a broker carries beside the body."""
        return {**self.headers, "content-type": self.content_type}


class Field(NamedTuple):
    """One of a kind's `credentials`."""

    name: str
    label: str
    hint: str = ""
    is_secret: bool = False
    is_required: bool = False
    choices: tuple[str, ...] = ()
    pattern: str = r"[^\x00-\x1f]+"


class Kind(NamedTuple):
    """It imports nothing heavy, so every process can know every kind. Its folder has `consumer.txt` too."""

    title: str
    summary: str
    # Its Destination, as `module:name`. Without one, deliveries wait to be fetched.
    sender: str | None = None
    # The servers that a URL names. Raises Invalid if it is not one of this kind's.
    origins: Callable[[str], Sequence[Origin]] = lambda _: ()
    example_url: str = ""
    url_hint: str = ""
    # A URL's `user:password@` fills the first two.
    fields: tuple[Field, ...] = ()
    # The extra that installs what it needs, and one module of that.
    needs: tuple[str, str] | None = None
    # What `consumer.txt` must be told of a URL and its open credentials.
    consumer_values: Callable[[str, Mapping[str, str]], Mapping[str, object]] = lambda *_: {}


class Destination(Protocol):
    """A worker has one of each kind that it has used, which all of its jobs share."""

    def __init__(self, settings: Settings) -> None: ...

    def send(self, message: Message) -> Outcome:
        """Whatever the other side does is an Outcome. An outage on our side raises Unavailable."""

    def tidy(self, idle_seconds: float) -> None:
        """Closes the connections that have been idle for that long."""
