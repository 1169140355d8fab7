import os
from collections.abc import Callable, Iterable

import click

from dispatcher.cli.common import environment_option
from dispatcher.cli.output import json_option
from dispatcher.outbox import by_url, commands

_COMMAND = "dispatcher outbox"


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option(
    "--once",
    is_flag=True,
    help="Forward the waiting rows and exit. The exit code is 1 if a row was rejected.",
)
@click.option("--interval", default=0.25, show_default=True, help="Seconds to wait when the table is empty.")
@environment_option(
    "Where rows that name no environment go. By default the key's own, and live for a key for all."
)
@click.pass_context
def outbox(context: click.Context, once: bool, interval: float, environment: str | None) -> None:
    """Forward events from your product's outbox table to the API.

    \b
    DISPATCHER_OUTBOX_DATABASE_URL  your product's database
    DISPATCHER_URL                  where the dispatcher runs
    DISPATCHER_CLIENT_KEY           an API key that may emit
    """
    if not context.invoked_subcommand:
        _run(commands.forward, _COMMAND, once, interval, environment)
    elif environment:
        raise click.UsageError(
            f"`{context.invoked_subcommand}` acts on all rows, so it takes no --environment."
        )


@outbox.command()
@json_option
def rejected(as_json: bool) -> None:
    """List the rows that the API refused, each with its position, event id and reason."""
    _run(commands.list_rejected, as_json)


@outbox.command()
@click.argument("event_ids", metavar="[EVENT_ID]...", nargs=-1)
def retry(event_ids: tuple[str, ...]) -> None:
    """Mark rejected rows to be forwarded again. Without an EVENT_ID, it marks all of them."""
    _run(commands.retry, _COMMAND, event_ids)


def _run(command: Callable[..., Iterable[str]], *arguments: object) -> None:
    with by_url.opened(os.environ.get(by_url.SETTING, "")) as table:
        for line in command(table, *arguments):
            click.echo(line)
