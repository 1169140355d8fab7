"""What an endpoint's answer means for the delivery. Pure: no clock, database or network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from dispatcher.base import backoff
from dispatcher.base.settings import Settings
from dispatcher.contract.wire import RETRIED_CLIENT_ERRORS

_OVERLOADED = (None, 429, 502, 504)


@dataclass(slots=True)
class Reply:
    """What came of one request. Without a `status_code`, the error says why there was none."""

    status_code: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | None = None
    truncated: bool = False
    error_code: str | None = None
    error: str | None = None
    duration_ms: int = 0

    @property
    def is_success(self) -> bool:
        return self.status_code is not None and 200 <= self.status_code < 300


@dataclass(slots=True)
class Decision:
    outcome: Literal["succeeded", "retry", "failed"]
    retry_in: float = 0
    # Whether the failure is of a kind that may pass, even if this delivery has no attempts left.
    transient: bool = False
    overloaded: bool = False
    hold_for: float = 0
    gone: bool = False


def decide(
    reply: Reply, tries: int, retry_client_errors: bool, settings: Settings, now: datetime
) -> Decision:
    """`tries` counts the attempts of this schedule, the one that got `reply` included."""
    status = reply.status_code
    if reply.is_success:
        return Decision("succeeded")
    if status == 410:
        return Decision("failed", gone=True)
    if status and 400 <= status < 500 and status not in RETRIED_CLIENT_ERRORS and not retry_client_errors:
        return Decision("failed")
    asked = retry_after(reply.headers.get("retry-after", ""), now) if status in (429, 503) else 0
    hold_for = min(asked, settings.retry_cap)
    wait = backoff.delay(tries, settings.retry_base, settings.retry_factor, settings.retry_cap)
    return Decision(
        "retry" if tries < settings.retry_attempts else "failed",
        retry_in=max(wait, hold_for),
        transient=True,
        overloaded=status in _OVERLOADED,
        hold_for=hold_for,
    )


def retry_after(header: str, now: datetime) -> float:
    """Seconds, from a number or an HTTP date. Anything else asks for no wait."""
    header = header.strip()
    if header.isascii() and header.replace(".", "", 1).isdigit():
        return float(header)
    try:
        moment = parsedate_to_datetime(header)
        return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds())
    except (ValueError, OverflowError):
        return 0
