"""Why a queue, a bucket or a broker rejects a message, as stable codes and sentences to act on."""

from dispatcher.contract.text import storable
from dispatcher.destinations.outcomes import Outcome

CREDENTIALS = "credentials_refused"
NOT_PERMITTED = "not_permitted"
NOT_FOUND = "destination_not_found"
THROTTLED = "throttled"
UNROUTABLE = "unroutable"
TOO_LARGE = "message_too_large"
MESSAGE = "message_refused"
OTHER = "destination_error"
# These are about the message itself. The customer can put the others right, so those are retried.
FINAL = (TOO_LARGE, MESSAGE)

SENTENCES = {
    CREDENTIALS: "The credentials for the {} were refused; check them",
    NOT_PERMITTED: "The credentials are not permitted to write to the {}; grant them that",
    NOT_FOUND: "The {} does not exist; create it, or correct the URL",
    THROTTLED: "The {} is throttled or full, so it is sent less",
    UNROUTABLE: "The {} routed the message to no queue; bind one to it",
    TOO_LARGE: "The message is too large for the {}",
    MESSAGE: "The {} does not take this message",
    OTHER: "The {} did not confirm the message",
}


def outcome(code: str, place: str, reason: str) -> Outcome:
    """`place` is a noun such as `queue`. `reason` is in the other side's words."""
    sentence = SENTENCES[code].format(place)
    return Outcome(
        "failed" if code in FINAL else "retry",
        code,
        f"{sentence}.",
        f"{sentence} ({storable(reason, 300).removesuffix('.')})." if reason else None,
        overloaded=code == THROTTLED,
    )
