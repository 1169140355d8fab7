"""Commands for looking after an installation."""

from collections import defaultdict
from contextlib import closing

import click
import msgspec

from dispatcher.cli.common import environment_option, load_settings, open_installation
from dispatcher.cli.output import json_option
from dispatcher.common import clock, data_folder, logs
from dispatcher.common.errors import Misconfigured
from dispatcher.contract.text import plural
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.engine import environments, pausing
from dispatcher.operations.installation import secret_key
from dispatcher.operations.reports import stats
from dispatcher.views import Backlog, RedisShard

_REDIS_PROBLEMS = {
    "unreachable": "cannot be reached",
    "read_only": "takes no writes",
    "full": "is out of memory",
    "moving": "is moving a slot to another node",
}


@click.command("migrate")
def migrate_tables() -> None:
    """Create or upgrade the tables in DATABASE_URL. Stop an older release's processes first.

    Set DISPATCHER_SECRET_KEY too, since a migration may rewrite encrypted data. If a migration fails
    or is interrupted, the database is unchanged.
    """
    settings = load_settings()
    if (url := settings.database_url) is None:
        raise Misconfigured(
            "is not set. Set it, or use `dispatcher serve`, which runs its own.", field="DATABASE_URL"
        )
    if (settings.data_dir / "secret-key").exists():  # A key that is made now could open nothing.
        settings = data_folder.with_secret_key(settings)
    logs.configure("error")  # A command reports its own errors.
    with closing(Database(url)) as database:
        migrate.upgrade(database, "sender", settings.secret_keys)
    click.echo("The database is up to date.")


@click.command()
@json_option
@environment_option("The environment whose endpoints and deliveries to count. By default, live.")
def status(as_json: bool, environment: str | None) -> None:
    """Show the workers, the backlog and the dead letters."""
    services, actor = open_installation(environment)
    found = stats.status(services, actor)
    if as_json:
        click.echo(msgspec.json.encode(found))
        return
    workers = str(found.workers)
    if found.redis_fault:
        workers = f"unknown: Redis {_REDIS_PROBLEMS[found.redis_fault]}"
    elif found.stalled_workers:
        workers += f", {found.stalled_workers} of them stalled"
    others = [name for name in environments.reachable(services, actor) if name != actor.environment]
    counted = f"{actor.environment}; use --environment for {', '.join(others)}"
    paused_at = found.sending_paused_at
    lines = {
        "Sending": f"paused since {clock.rfc3339(paused_at)}; run `dispatcher resume`" if paused_at else "on",
        "Workers": workers,
        **({"Redis shards": _shards(found.redis_shards)} if len(found.redis_shards) > 1 else {}),
        **({"Environment": counted} if others else {}),
        "Endpoints": ", ".join(f"{count:,} {name}" for name, count in found.endpoints.items()),
        "Pending": _with_age(found.backlog),
        "Dead letters": _with_age(found.dead_letters),
    }
    for label, value in lines.items():
        click.echo(f"{label:<14}{value}")


def _shards(shards: list[RedisShard]) -> str:
    down = defaultdict(list)
    for each in shards:
        if each.fault:
            down[f"{each.node or 'its node'} {_REDIS_PROBLEMS[each.fault]}"].append(str(each.number))
    working = f"{sum(not each.fault for each in shards)} of {len(shards)} up"
    return "; ".join([working, *(f"{', '.join(numbers)} down: {why}" for why, numbers in down.items())])


@click.command()
def pause() -> None:
    """Pause all sending. Events are still accepted, and wait."""
    pausing.pause(*open_installation())
    click.echo("Sending is paused; requests already in flight will finish. Run `dispatcher resume` to go on.")


@click.command()
def resume() -> None:
    """Resume sending after `dispatcher pause`."""
    pausing.resume(*open_installation())
    click.echo("Sending is on.")


@click.command()
def reencrypt() -> None:
    """Encrypt all stored secrets, payloads and responses with the first key in DISPATCHER_SECRET_KEY.

    To rotate the key, run this command after every process has the list ["NEW", "OLD"]. You can then drop
    the old key. With DISPATCHER_ENCRYPT_PAYLOADS, it also encrypts payloads that are still plain text.
    """
    services, actor = open_installation()
    done = secret_key.reencrypt_all(services, actor)
    click.echo(
        f"Encrypted the secrets of {done['endpoints']:,} endpoints with the first key."
        " The others can be dropped."
    )
    later = f", {plural(done['versions'], 'payload version')}" if done["versions"] else ""
    click.echo(
        f"Encrypted {done['events']:,} payloads{later} and {done['attempts']:,} attempts"
        " that it did not cover yet."
    )
    if not services.settings.encrypt_payloads:
        click.echo("Those in the clear stay so, since DISPATCHER_ENCRYPT_PAYLOADS is not set here.")


def _with_age(backlog: Backlog) -> str:
    oldest = backlog.oldest_created_at
    return f"{backlog.count:,}, the oldest from {clock.rfc3339(oldest)}" if oldest else "0"
