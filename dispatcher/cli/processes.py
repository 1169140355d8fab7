"""The commands that run the dispatcher."""

import gc
import shlex
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dispatcher.cli.common import load_settings
from dispatcher.common.errors import Misconfigured

if TYPE_CHECKING:
    from flask import Flask

    from dispatcher.common.settings import Settings


@click.command()
def serve() -> None:
    """Run everything on this machine, with no configuration.

    Without DATABASE_URL it keeps SQLite in DISPATCHER_DATA_DIR, and without REDIS_URL it runs a
    private Redis there. The first start makes an admin API key. It is printed on a terminal, and
    otherwise written to the file admin-key in that folder.
    """
    from dispatcher.cli import standalone
    from dispatcher.common import data_folder, tokens
    from dispatcher.contract.administration import NewKey
    from dispatcher.engine.access import SYSTEM
    from dispatcher.operations.accounts import keys

    with standalone.running(load_settings()) as (services, supervisor):
        url, key = services.settings.public_url, "$DISPATCHER_API_KEY"
        lines = [f"The dispatcher is running at {url}", ""]
        if services.settings.api_key:
            lines.append("The admin API key is the one in DISPATCHER_API_KEY.")
        elif keys.list_keys(services, SYSTEM):
            key = "$KEY"
            lines.append("Your API keys still work. For a new one:")
            lines.append("  KEY=$(dispatcher keys create NAME --scope emit)")
        else:
            key = token = tokens.new(keys.PREFIX)
            if sys.stdout.isatty():
                lines.append(f"Your first API key, shown only now:  {token}")
            else:  # A log would keep it for good.
                path = data_folder.save_admin_key(services.settings, token)
                key = f"$(cat {shlex.quote(str(path))})"
                lines.append(f"Your first API key is in {path}")
            keys.create(services, SYSTEM, NewKey(name="first", scope="admin"), token)
        event = '{"customer": "acme", "type": "invoice.paid", "data": {"amount": 4200}}'
        lines += [
            "",
            "Emit an event:",
            f"  curl {url}/v1/events -H \"Authorization: Bearer {key}\" -d '{event}'",
            "",
        ]
        click.echo("\n".join(lines))
        supervisor.run()


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="dispatcher-demo",
    show_default=True,
    help="The demo's own folder. Remove it to start afresh.",
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, 1440),
    default=60,
    show_default=True,
    help="How long the sample traffic runs. The pages stay up afterwards.",
)
def demo(data_dir: Path, minutes: float) -> None:
    """Try everything, with sample customers and live traffic on this machine.

    It prints a link to the customer portal and one to the staff console, or writes them to a
    private file if its output is no terminal. It ignores DATABASE_URL, REDIS_URL and
    DISPATCHER_DATA_DIR, so it never touches a real installation.
    """
    from dispatcher.cli.demo import run

    run.run(data_dir.expanduser(), minutes)


@click.command()
def migrate() -> None:
    """Create or upgrade the tables in DATABASE_URL. Stop an older release's processes first.

    Old data may need DISPATCHER_SECRET_KEY. If it fails or is interrupted, nothing has changed.
    """
    from dispatcher.common import data_folder, logs
    from dispatcher.db import migrate
    from dispatcher.db.database import Database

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
def web() -> None:
    """Serve the API and the pages on PORT. Run any number of these."""
    settings = _start_on_gevent()
    from dispatcher.common import tracing
    from dispatcher.engine.services import Services
    from dispatcher.serving import server
    from dispatcher.web.app import create_app

    def make_app() -> "Flask":
        tracing.configure("dispatcher-web")
        app = create_app(Services(settings), gather=server.until_idle)
        gc.freeze()  # What start-up made stays, so the collector need not walk it.
        return app

    listener = server.listen(settings.host, settings.port)
    server.run(make_app, listener, workers=settings.web_processes)


@click.command()
def worker() -> None:
    """Deliver webhooks and do the housekeeping. Run any number of these.

    SIGTERM lets requests in flight finish, for up to 25 seconds. With DISPATCHER_WORKER_PORT it
    answers /healthz and /readyz.
    """
    settings = _start_on_gevent()
    from dispatcher.common import tracing
    from dispatcher.engine.services import Services
    from dispatcher.worker import healthz
    from dispatcher.worker.worker import Worker

    tracing.configure("dispatcher-worker")
    with closing(Services(settings, for_worker=True)) as services:
        worker = Worker(services)
        if settings.worker_port:
            healthz.start(settings.host, settings.worker_port, worker.progress)
        gc.freeze()  # What start-up made stays, so the collector need not walk it.
        worker.run()


def _start_on_gevent() -> "Settings":
    """Patches for gevent, and checks now what would otherwise fail in the middle of the work."""
    from gevent import monkey

    monkey.patch_all()
    from dispatcher.common import data_folder
    from dispatcher.db import migrate
    from dispatcher.destinations import kinds
    from dispatcher.engine.services import Services
    from dispatcher.operations.installation import secret_key
    from dispatcher.queues import topology
    from dispatcher.serving import server

    server.allow_many_sockets()
    settings = data_folder.with_secret_key(load_settings())
    kinds.check_setting(settings)
    with closing(Services(settings)) as services:
        migrate.require_current(services.database, "sender")
        secret_key.require_right_key(services)
        topology.require_supported(services.queues.redis)
    return settings
