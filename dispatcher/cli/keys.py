from dataclasses import replace
from typing import get_args

import click

from dispatcher.cli.common import environment_option, open_installation
from dispatcher.cli.output import json_option, show
from dispatcher.common import clock
from dispatcher.contract import documents
from dispatcher.contract.administration import NewKey
from dispatcher.contract.environments import ALL, LIVE
from dispatcher.contract.fields import KeyScope
from dispatcher.contract.text import plural
from dispatcher.engine import environments
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import keys
from dispatcher.views import ApiKey


@click.group("keys")
def group() -> None:
    """Create, list and revoke API keys."""


@group.command()
@click.argument("name", default="unnamed")
@click.option(
    "--scope",
    type=click.Choice(get_args(KeyScope)),
    help="What the key may do; admin may do everything. Required, unless you give --customer.",
)
@click.option(
    "--customer",
    metavar="ID",
    help="The one customer that the key can see and manage. The scope integration needs one.",
)
@click.option(
    "--expires-in-days",
    "days",
    type=click.IntRange(1, 36500),
    metavar="DAYS",
    help="Days until the key expires. By default it never does.",
)
@environment_option(
    "The one environment that the key works in, or '*' for all. By default, live.", takes_all=True
)
def create(
    name: str, scope: str | None, customer: str | None, days: int | None, environment: str | None
) -> None:
    """Make a key and print it. The key cannot be shown again. NAME appears in the audit log."""
    if scope is None and customer is None:
        raise click.UsageError("Say what the key may do, with --scope (such as --scope emit) or --customer.")
    expires_at = clock.after(days * 86400) if days else None
    fields = {"name": name, "scope": scope, "customer": customer, "expires_at": expires_at}
    new = documents.convert({**fields, "environment": environment}, NewKey)
    services, actor = open_installation(None if environment == ALL else environment)
    key, token = keys.create(services, actor, new)
    if warning := keys.warning(services, actor, token):
        click.echo(warning, err=True)
    where = ""
    if environment == ALL:
        where = ", for all environments"
    elif len(environments.reachable(services, actor)) > 1:
        where = f", for the environment {key.environment}"
    click.echo(
        f"Created {key.id} with the scope {key.scope}{where}. Keep it now; only its hash is stored.", err=True
    )
    click.echo(token)


@group.command("list")
@json_option
@environment_option("Only the keys that work in this environment. By default, those of all.")
def list_keys(as_json: bool, environment: str | None) -> None:
    """List the keys, without the keys themselves."""
    services, actor = open_installation(environment)
    has_others = len(environments.reachable(services, actor)) > 1
    columns = [
        "id",
        "name",
        "scope",
        *["environment"] * has_others,
        "customer",
        "hint",
        "created_at",
        "created_by",
        "expires_at",
        "last_used_at",
        "revoked_at",
    ]
    show(
        keys.list_keys(services, actor) if environment else _every_key(services, actor),
        columns,
        as_json,
        "No keys yet. Make one with `dispatcher keys create NAME --scope SCOPE`.",
    )


@group.command()
@click.argument("key_id")
@environment_option("Only if the key works in this environment. By default, in whichever it does.")
def revoke(key_id: str, environment: str | None) -> None:
    """Stop a key from working, at once. KEY_ID is its id in `dispatcher keys list`.

    The portal links and poll tokens that were made through it end too. Keys that it made stay.
    """
    services, actor = open_installation(environment)
    if not environment:  # A leaked key must be quick to stop, and its id is enough to find it.
        homes = {key.id: key.environment for key in _every_key(services, actor) if key.environment != ALL}
        actor = replace(actor, environment=homes.get(key_id, LIVE))
    ended = keys.revoke(services, actor, key_id)
    click.echo(f"Revoked {key_id}." + f" That ended {plural(ended, 'poll token')}." * bool(ended))


def _every_key(services: Services, actor: Actor) -> list[ApiKey]:
    """Newest first. A key for all environments is listed in each, and here only once."""
    actors = environments.in_each(services, actor)
    by_id = {key.id: key for each in actors for key in keys.list_keys(services, each)}
    return [by_id[each] for each in sorted(by_id, reverse=True)]
