"""What came of one attempt, in terms that hold for every kind of destination."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TIMEOUT = "timeout"


@dataclass(slots=True)
class Answer:
    """What the other side said. It is kept for the log, and decides nothing."""

    status_code: int | None = None
    headers: Mapping[str, str] | None = None
    body: str | None = None
    truncated: bool = False


@dataclass(slots=True)
class Outcome:
    """`retry` is a failure that may pass, `failed` one that will not, and `gone` disables the endpoint."""

    result: Literal["succeeded", "retry", "failed", "gone"]
    # A stable code, and a sentence that a customer can act on.
    error_code: str | None = None
    error: str | None = None
    # The seconds for which the other side asked to be left alone.
    retry_after: float = 0
    # The other side cannot keep up, so it should get fewer at once.
    overloaded: bool = False
    # As the log may show them.
    sent_headers: Mapping[str, str] = field(default_factory=dict)
    answer: Answer = field(default_factory=Answer)

    @property
    def is_success(self) -> bool:
        return self.result == "succeeded"
