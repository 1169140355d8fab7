"""What the pages call a field in an error. Each label is singular, so that the message can continue it."""

import re
from collections.abc import Mapping

from dispatcher.common.errors import Problem
from dispatcher.destinations.kinds import KINDS

# A form shows the fields of these as its own.
_GROUPS = re.compile(r"^(batch|credentials|filters|oauth2|tls)\.")
# `{}` is the number of a list's item, from 1.
_LABELS = {
    "actor": "Who",
    "alert_emails": "The list of addresses",
    "alert_emails[]": "Address {}",
    "auth_method": "The way to authenticate",
    "batch": "A batch",
    "body_format": "Body",
    "ca": "Certificate authority",
    "certificate": "Client certificate",
    "channels": "The list of channels",
    "channels[]": "Channel {}",
    "client_id": "Client ID",
    "code": "The code",
    "credentials": "The login",
    "cursor": "The link to this page",
    "email": "The e-mail address",
    "event": "Event id",
    "event_types": "The list of event types",
    "event_types[]": "Event type {}",
    "expires": "The expiry",
    "expires_at": "The expiry",
    "filter": "The filter",
    "filter[]": "Condition {}",
    "filter[].op": "The comparison in condition {}",
    "filter[].path": "The path in condition {}",
    "filter[].value": "The value in condition {}",
    "header_prefix": "The choice of signature headers",
    "headers": "The list of headers",
    "if_attempt_count": "The number of attempts",
    "include": "The choice of deliveries",
    "key": "The certificate's private key",
    "key_id": "Key ID",
    "kind": "The kind of endpoint",
    "max_concurrency": "Requests at once",
    "max_events": "The number of events in a batch",
    "max_wait": "The longest wait",
    "oauth2": "OAuth2",
    "overlap": "The time until the old secret stops signing",
    "params": "The list of other parameters",
    "scopes": "The list of scopes",
    "scopes[]": "Scope {}",
    "seen": "The time at which this page was opened",
    "since": "From",
    "tls": "A certificate",
    "token_url": "Token URL",
    "transformation": "The transformation",
    "transformation.code": "The code",
    "type": "Event type",
    "types": "The list of event types",
    "types[]": "Event type {}",
    "url": "URL",
    "within": "Time",
    **{field.name: field.label for kind in KINDS.values() for field in kind.fields},
}
# One entry of a field that holds several by name.
_ITEMS = {"headers": "The header", "params": "The parameter"}


def input_of(problem: Problem | None) -> str | None:
    """The name of the form's input that it is about."""
    return re.split(r"[.\[]", _GROUPS.sub("", problem.field))[0] if problem and problem.field else None


def label(field: str, own: Mapping[str, str] | None = None) -> str:
    """`own` are a form's own labels, by the first name in a field's path. Any other name reads as it is."""
    return (own or {}).get(re.split(r"[.\[]", field)[0]) or _usual(_GROUPS.sub("", field))


def _usual(field: str) -> str:
    name, _, inside = field.partition(".")
    if name in _ITEMS and inside:
        return f"{_ITEMS[name]} {inside}"
    item = re.search(r"\[(\d+)]", name)
    name = name.partition("[")[0]
    keys = [f"{name}[].{inside.partition('[')[0]}", f"{name}[]", name] if item else [field, name]
    found = next((_LABELS[each] for each in keys if each in _LABELS), name.replace("_", " ").capitalize())
    return found.replace("{}", str(int(item[1]) + 1)) if item else found
