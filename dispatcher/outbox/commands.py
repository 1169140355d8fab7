"""What `dispatcher outbox` and `manage.py webhook_outbox` do. Each of those only parses its arguments.

A function yields the lines to print, and raises a Problem to fail. `command` is the spelling that was typed.
"""

import logging
import os
import sys
from collections.abc import Iterator, Sequence

import msgspec

from dispatcher.client import Client
from dispatcher.common import logs
from dispatcher.common.errors import Invalid, NotFound
from dispatcher.contract.text import storable
from dispatcher.outbox import forwarder
from dispatcher.outbox.storage import Outbox


def forward(
    outbox: Outbox, command: str, once: bool, interval: float, environment: str | None
) -> Iterator[str]:
    """`environment` is for rows that name none. Without it they go to the key's own."""
    if not 0.01 <= interval <= 3600:
        raise Invalid("must be a number from 0.01 to 3600.", field="--interval")
    if not logging.getLogger("dispatcher").hasHandlers():  # Otherwise Django's LOGGING decides.
        logs.configure(os.environ.get("DISPATCHER_LOG_LEVEL", "").strip().lower() or "info")
    if not once:
        forwarder.run(outbox, interval, environment)
        return
    forwarded = rejected = 0
    with Client(environment=environment) as client:
        if environment:
            forwarder.check(client)
        while any(counts := forwarder.forward_batch(outbox, client)):
            forwarded, rejected = forwarded + counts[0], rejected + counts[1]
    yield f"Forwarded {forwarded:,}, rejected {rejected:,}."
    if rejected:
        raise Invalid(f"See why with `{command} rejected`.")


def list_rejected(outbox: Outbox, as_json: bool) -> Iterator[str]:
    for position, event_id, rejection in (rows := outbox.list_rejected()):
        if as_json:
            yield msgspec.json.encode({"position": position, "id": event_id, "rejection": rejection}).decode()
        else:
            yield storable(f"{position}  {event_id}  {rejection}", sys.maxsize)
    if not rows and not as_json:
        yield "No row has been rejected."


def retry(outbox: Outbox, command: str, event_ids: Sequence[str]) -> Iterator[str]:
    count = outbox.retry_rejected(event_ids)
    if event_ids and not count:
        raise NotFound(f"No rejected row has such an id. See `{command} rejected`.")
    yield f"Rows to be forwarded again: {count:,}."
