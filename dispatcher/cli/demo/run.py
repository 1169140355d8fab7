"""Runs the demo: the dispatcher, the bundled receiver, the sample servers and their traffic."""

import itertools
import random
import shlex
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import click

from dispatcher.cli import standalone
from dispatcher.cli.demo import installation, samples
from dispatcher.cli.demo.installation import ACTOR, TEST_ACTOR, Saved
from dispatcher.cli.demo.servers import SampleServer
from dispatcher.cli.supervisor import Supervisor
from dispatcher.common import data_folder, logs, private_files
from dispatcher.common.errors import Misconfigured, NotFound, Unavailable
from dispatcher.common.settings import Settings
from dispatcher.contract.inputs import EndpointQuery, NewPortalLink
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import portal_links
from dispatcher.operations.endpoints import endpoints, signing_secrets
from dispatcher.operations.events.emitting import Emitter

_FIRST_ORDER = 1001
_FIRST_EVENTS = 40
_TEST_ORDER = 9001
_MEAN_PAUSE = 1.5
_LINK_LASTS = 7 * 86400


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

    It prints links to the customer portal, live and in test mode, and to the staff console, or writes them
    to a private file if its output is no terminal. It ignores DATABASE_URL, REDIS_URL and
    DISPATCHER_DATA_DIR, so it never touches a real installation.
    """
    folder = data_dir.expanduser()
    saved = installation.take_over_environment(folder)
    settings = Settings.from_env()
    logs.configure(settings.log_level)
    _start_sample_servers(saved, folder)
    with standalone.running(settings) as (services, supervisor):
        if is_new := not saved.is_filled:
            installation.fill(services, saved)
        _start_receiver(services, supervisor, saved)
        if is_new:
            first = [samples.event(_FIRST_ORDER, samples.FEATURED, "invoice.paid")]
            first += (samples.event(_FIRST_ORDER + number) for number in range(1, _FIRST_EVENTS))
            Emitter(services).emit_batch(ACTOR, first)
            _emit_in_both_environments(services)
        click.echo(_welcome(services, saved, minutes))
        stop = threading.Event()
        traffic = threading.Thread(target=_emit_until, args=(services, stop, time.monotonic() + minutes * 60))
        traffic.start()
        try:
            supervisor.run()
        finally:
            stop.set()
            traffic.join()


def _start_sample_servers(saved: Saved, folder: Path) -> None:
    """They end with this process."""
    try:
        socket.create_server(("127.0.0.1", saved.receiver_port)).close()
        server = SampleServer(saved.samples_port, folder)
    except OSError:
        raise Misconfigured(
            f"The demo's port {saved.receiver_port} or {saved.samples_port} is in use. If this demo is"
            f" running already, stop it; otherwise remove {folder} to start afresh."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _start_receiver(services: Services, supervisor: Supervisor, saved: Saved) -> None:
    """With the endpoint's present secret too, in case it was rotated in the portal."""
    theirs = endpoints.list_endpoints(services, ACTOR, EndpointQuery(customer=samples.FEATURED, limit=250))
    rotated = [
        str(signing_secrets.reveal(services, ACTOR, each.id).secret)
        for each in theirs.data
        if f":{saved.receiver_port}/" in each.url
        and each.updated_at > each.created_at
        and each.signature == "v1"
    ]
    environment = {
        "PORT": str(saved.receiver_port),
        "DISPATCHER_HOST": "127.0.0.1",
        "DISPATCHER_PUBLIC_URL": "",
        "DISPATCHER_API_KEY": "",
        f"DISPATCHER_SOURCE_{samples.FEATURED.upper()}_SECRETS": ",".join([*rotated, saved.secret]),
    }
    options = [f"--source={samples.FEATURED}:standard", "--handlers=dispatcher.cli.demo.handlers:router"]
    supervisor.start("receiver", [*standalone.DISPATCHER, "receive", *options], environment)
    supervisor.wait_for_port("127.0.0.1", saved.receiver_port)


def _emit_in_both_environments(services: Services) -> None:
    """An event with both shapes in `live`, and one of each type in test mode."""
    emitter, order = Emitter(services), _FIRST_ORDER + _FIRST_EVENTS
    emitter.emit(ACTOR, samples.event(order, samples.FEATURED, samples.VERSIONED_TYPE))
    tests = [samples.event(_TEST_ORDER, samples.FEATURED, name) for name in samples.TYPES]
    emitter.emit_batch(TEST_ACTOR, tests)


def _emit_until(services: Services, stop: threading.Event, deadline: float) -> None:
    emitter = Emitter(services)
    for order in itertools.count(random.randrange(10_000, 90_000)):
        if stop.wait(random.expovariate(1 / _MEAN_PAUSE)) or time.monotonic() >= deadline:
            return
        with suppress(Unavailable):
            emitter.emit(ACTOR, samples.event(order))


def _welcome(services: Services, saved: Saved, minutes: float) -> str:
    url = services.settings.public_url
    lasting, test_mode = NewPortalLink(expires_in=_LINK_LASTS), ""
    link = portal_links.create(services, ACTOR, samples.FEATURED, lasting)
    with suppress(NotFound):  # The user may have deleted the environment.
        test_link = portal_links.create(services, TEST_ACTOR, samples.FEATURED, lasting)
        test_mode = f"\n  In test mode   {test_link.url}"
    event = f'{{"customer": "{samples.FEATURED}", "type": "user.created", "data": {{"name": "Ada"}}}}'
    key = saved.api_key
    sign_in = f"""\
Customer portal  {link.url}{test_mode}
Staff console    {url}/staff/
  Sign in as     {installation.STAFF_EMAIL}
  Password       {saved.password}
  Search for     ORD-{_FIRST_ORDER}, to see why two of its endpoints never got it
"""
    if not sys.stdout.isatty():  # A log would keep them for good.
        private_files.write(path := services.settings.data_dir / "demo-sign-in.txt", sign_in)
        sign_in = f"The portal's links and the console's password are in {path}\n"
        key = f"$(cat {shlex.quote(str(data_folder.save_admin_key(services.settings, key)))})"
    return f"""
The demo is running, with sample traffic for {minutes:g} minutes. Ctrl-C stops it.

{sign_in}
Emit an event from another terminal, and watch it arrive here:
  curl {url}/v1/events -H "Authorization: Bearer {key}" -d '{event}'
"""
