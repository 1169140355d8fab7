import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from dispatcher.cli.output import json_option, show

if TYPE_CHECKING:
    from dispatcher.outbox.by_url import SqlOutbox


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option("--once", is_flag=True, help="Forward what is waiting and exit; with 1 if a row was rejected.")
@click.option(
    "--interval",
    type=click.FloatRange(0.01, 3600),
    default=0.25,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait when the table is empty.",
)
@click.pass_context
def outbox(context: click.Context, once: bool, interval: float) -> None:
    """Forward events from your product's outbox table to the API.

    \b
    DISPATCHER_OUTBOX_DATABASE_URL  your product's database
    DISPATCHER_URL                  where the dispatcher runs
    DISPATCHER_CLIENT_KEY           an API key that may emit
    """
    if context.invoked_subcommand:
        return
    from dispatcher.common import logs
    from dispatcher.outbox import forwarder

    # Not all of the settings: beside the product, PORT and REDIS_URL are the product's own.
    logs.configure(os.environ.get("DISPATCHER_LOG_LEVEL", "").strip().lower() or "info")
    if once:
        _forward_once()
        return
    stop_signals = forwarder.catch_stop_signals()
    with _database() as table:
        forwarder.run(table, interval, stop_signals)


@outbox.command()
@json_option
def rejected(as_json: bool) -> None:
    """List the rows that were set aside, each with its reason."""
    with _database() as table:
        show(table.list_rejected(), ["position", "id", "rejection"], as_json, "No row has been rejected.")


@outbox.command()
@click.argument("event_ids", metavar="[ID]...", nargs=-1)
def retry(event_ids: tuple[str, ...]) -> None:
    """Put rejected rows back in line: these ids, or else all."""
    with _database() as table:
        count = table.retry_rejected(event_ids)
    if event_ids and not count:
        raise click.ClickException("No rejected row has such an id. See `dispatcher outbox rejected`.")
    click.echo(f"Rows put back in line: {count:,}.")


def _forward_once() -> None:
    from dispatcher.outbox import forwarder

    with _database() as table:
        forwarded, set_aside = forwarder.forward_all(table)
    click.echo(f"Forwarded {forwarded:,}, rejected {set_aside:,}.")
    if set_aside:
        raise click.ClickException("See why with `dispatcher outbox rejected`.")


def _database() -> AbstractContextManager["SqlOutbox"]:
    from dispatcher.outbox import by_url

    return by_url.opened(os.environ.get(by_url.SETTING, ""))
