"""`dispatcher inbox`: the receiver's stored events."""

import base64
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import click
import msgspec

from dispatcher.cli import output
from dispatcher.common import clock
from dispatcher.common.errors import Misconfigured
from dispatcher.contract import times
from dispatcher.contract.text import readable
from dispatcher.receiver.inbox import Entry, Inbox, Selection
from dispatcher.receiver.settings import inbox_file, shared_settings
from dispatcher.receiver.storage import InboxDatabase

_COLUMNS = ("inbox_id", "source", "event_id", "type", "status", "attempts", "received_at")
_PAGE_SIZE = 1000
_source_option = click.option("--source", metavar="NAME", help="Only events from this source.")


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    since = click.option("--since", metavar="TIME", help="Received from then on; UTC without an offset.")
    types = click.option("--type", metavar="TYPE", help="A type, or a pattern: invoice.*")
    return _source_option(types(since(command)))


@click.group()
def inbox() -> None:
    """List, show, replay and pause the receiver's events.

    They are in DATABASE_URL, or else in the data folder. ID is an inbox, event, delivery or correlation id.
    """


@inbox.command("list")
@_filter_options
@click.option("--status", help="pending, processed, ignored, discarded or dead.")
@click.option(
    "--limit", type=click.IntRange(1), help="The most events to list.  [default: 50; all with --json]"
)
@output.json_option
def list_events(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List stored events, newest first."""
    stored, selection = _open(), _selection(**filters)

    def every_entry() -> Iterator[object]:
        before = None
        while page := stored.entries(selection, _PAGE_SIZE, before):
            yield from page if as_json else map(_as_table_row, page)
            before = page[-1].inbox_id

    entries = every_entry()
    empty = "No event matches." if any(filters.values()) else "Nothing has arrived yet."
    output.show(islice(entries, limit or (None if as_json else 50)), _COLUMNS, as_json, empty)
    if not as_json and next(entries, None):
        click.echo("There are older ones: raise --limit to see them.", err=True)
    _say_if_paused(stored)


def _as_table_row(entry: Entry) -> Entry:
    """JSON has `status` with the flags beside it; a table has room for one word."""
    source = f"{entry.source} ({entry.environment})" if entry.environment else entry.source
    return replace(entry, status=entry.state, source=source)


@inbox.command()
@click.argument("any_id", metavar="ID")
@_source_option
@click.option("--body", "only_body", is_flag=True, help="Print only the body; byte for byte, when piped.")
@output.json_option
def show(any_id: str, source: str | None, only_body: bool, as_json: bool) -> None:
    """Show one event, with its body and its last error."""
    entry = _open().get(any_id, source)
    fields = msgspec.to_builtins(entry)
    del fields["body"]
    if only_body:
        is_terminal = sys.stdout.isatty()
        click.echo(readable(entry.body) if is_terminal else entry.body, nl=is_terminal)
    elif as_json:
        try:
            fields["body"] = entry.body.decode()
        except UnicodeDecodeError:
            fields["body_base64"] = base64.b64encode(entry.body).decode()
        output.show([fields], (), as_json)
    else:
        headers, history = fields.pop("headers"), fields.pop("history")
        fields |= {"status": entry.state, "discarded": None, "is_running": None}
        for name, value in (*fields.items(), *headers.items()):
            if value is not None:
                click.echo(f"{name.replace('_', ' '):<16} {output.printable(value)}")
        for each in history:
            click.echo(f"{'attempt':<16} {output.printable(' '.join(filter(None, each.values())))}")
        click.echo(f"\n{readable(entry.body)}")


@inbox.command()
@click.argument("any_id", metavar="[ID]", required=False)
@click.option("--dead", is_flag=True, help="Replay every dead letter.")
@_filter_options
@click.option("--dry-run", is_flag=True, help="Only count the events.")
def replay(any_id: str | None, dead: bool, dry_run: bool, **filters: Any) -> None:
    """Process one event again, or all dead letters, or everything since a time.

    Handlers run again even on an event that was processed.
    """
    if bool(any_id) == bool(dead or filters["since"]) or (any_id and filters["type"]):
        raise click.UsageError("Give an ID alone, or --dead, or --since TIME.")
    stored = _open()
    if any_id:
        entry = stored.get(any_id, filters["source"])
        if not dry_run:
            stored.replay_one(entry.inbox_id)
        count = 1
    else:
        selection = _selection(status="dead" if dead else None, **filters)
        count = stored.count_replayable(selection, clock.now()) if dry_run else stored.replay(selection)
    click.echo(f"{'Would replay' if dry_run else 'Replayed'} {count} event{'' if count == 1 else 's'}.")
    _say_if_paused(stored)


@inbox.command()
@click.argument("any_id", metavar="ID")
@_source_option
def discard(any_id: str, source: str | None) -> None:
    """Give up on a dead letter. It becomes `ignored`, and bulk replays leave it out."""
    _open().discard(any_id, source)
    click.echo("Discarded.")


@inbox.command()
@_source_option
def pause(source: str | None) -> None:
    """Stop processing. Events are still received and stored."""
    stored = _open()
    stored.pause(source)
    click.echo(
        f"Processing{f' of {source}' if source else ''} is paused. Events are still received and stored."
    )
    if source and source not in stored.served_sources() and not stored.entries(_selection(source=source), 1):
        click.echo(f"No event or processor has the source {source}. Check its spelling.", err=True)


@inbox.command()
@_source_option
def resume(source: str | None) -> None:
    """Resume processing. A source that was paused by name must be resumed with --source."""
    stored = _open()
    was_paused, subject = stored.resume(source), f"Processing of {source}" if source else "Processing"
    if not stored.paused_since(source):
        left = "" if source else ", ".join(stored.paused_sources())
        outcome = "has resumed" if was_paused else "was not paused"
        click.echo(f"{subject} {outcome}{left and f', except for {left}'}.")
    _say_if_paused(stored)


def _open() -> Inbox:
    settings = shared_settings()
    if not settings.database_url and not inbox_file(settings).exists():
        raise Misconfigured(
            f"There is no inbox at {inbox_file(settings)}. Run this where `dispatcher receive` runs, "
            "or set its DISPATCHER_DATA_DIR or DATABASE_URL."
        )
    database = InboxDatabase(None, settings)
    click.get_current_context().call_on_close(database.close)
    return Inbox(database)


def _selection(since: str | None = None, **filters: str | None) -> Selection:
    return Selection(**filters, since=times.parse(since, "--since") if since else None)


def _say_if_paused(stored: Inbox) -> None:
    if stored.paused_since():
        click.echo("Processing is paused. `dispatcher inbox resume` starts it again.", err=True)
    elif sources := stored.paused_sources():
        click.echo(f"Paused: {', '.join(sources)}. `dispatcher inbox resume --source` starts one.", err=True)
