"""What an HTTP status means."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from dispatcher.contract.wire import RETRIED_CLIENT_ERRORS
from dispatcher.destinations.http import failures
from dispatcher.rules.outcomes import Outcome

_OVERLOADED = (429, 502, 504)


def outcome_of(status: int, headers: Mapping[str, str], retry_client_errors: bool, now: datetime) -> Outcome:
    if 200 <= status < 300:
        return Outcome("succeeded")
    failure = failures.of_status(status, headers)
    if status == 410:
        return Outcome("gone", *failure)
    if 400 <= status < 500 and status not in RETRIED_CLIENT_ERRORS and not retry_client_errors:
        return Outcome("failed", *failure)
    asked = retry_after(headers.get("retry-after", ""), now) if status in (429, 503) else 0
    return Outcome("retry", *failure, retry_after=asked, overloaded=status in _OVERLOADED)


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
