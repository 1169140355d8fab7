"""What an endpoint's forms call the subject of a refusal, which may be a setting on another of them."""

import re

from dispatcher.base.errors import Problem
from dispatcher.destinations.kinds import KINDS
from dispatcher.rules.outcomes import TRANSFORMATION_FAILED

_PARENTS = re.compile(r"^(oauth2|tls|credentials|batch|transformation)\.")
_LABELS = {
    "customer": "This account",
    "kind": "The kind of endpoint",
    "event_types": "The list of event types",
    "filter": "The filter",
    "channels": "The list of channels",
    "headers": "The list of headers",
    "batch": "Batching",
    "max_events": "Events in a batch",
    "max_wait": "The longest wait",
    "max_concurrency": "Requests at once",
    "body_format": "Body",
    "header_prefix": "Signature headers",
    "uid": "UID",
    "oauth2": "OAuth2",
    "token_url": "Token URL",
    "client_id": "Client ID",
    "auth_method": "Authentication method",
    "key_id": "Key ID",
    "scopes": "The list of scopes",
    "params": "The list of parameters",
    "tls": "A certificate",
    "certificate": "Client certificate",
    "key": "The certificate's private key",
    "ca": "Certificate authority",
    "type": "The test event's type",
    "transformation": "The transformation",
    "code": "The code",
} | {field.name: field.label for kind in KINDS.values() for field in kind.fields}
# One item of a field that holds several.
_ITEMS = {"headers": "The header", "params": "The parameter"}


def for_form(problem: Problem | None) -> dict[str, object]:
    """A template's `problem` and `labels` for the `error` macro, and the name of the `faulty` input."""
    if problem is None or not problem.field:
        return {"problem": problem, "labels": {}, "faulty": None}
    path = _PARENTS.sub("", problem.field)
    name = re.split(r"[.\[]", path)[0]
    label = _label(name, path.removeprefix(name))
    # The engine's sentences have a subject of their own.
    has_subject = problem.code in (TRANSFORMATION_FAILED, "transformations_off")
    shown = type(problem)(problem.detail, code=problem.code, field=None if has_subject else name)
    return {"problem": shown, "labels": {name: label} if label else {}, "faulty": name}


def sentence(problem: Problem) -> str:
    label = _LABELS.get(problem.field or "")
    return f"{label} {problem.detail}" if label else problem.detail


def _label(name: str, rest: str) -> str | None:
    if name == "filter" and (part := re.match(r"\[(\d+)\]\.(path|value)", rest)):
        return f"The {part[2]} in condition {int(part[1]) + 1}"
    if name in _ITEMS and rest.startswith("."):
        return f"{_ITEMS[name]} {rest[1:]}"
    return _LABELS.get(name)
