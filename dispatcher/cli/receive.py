"""`dispatcher receive`: the bundled receiver as a server of its own."""

import importlib
import os
import signal
import sys
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from dispatcher.cli.common import load_settings
from dispatcher.cli.output import printable
from dispatcher.common import clock
from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings, parsed
from dispatcher.common.url_checks import url

if TYPE_CHECKING:
    from dispatcher.receiver import Router, Source
    from dispatcher.receiver.route import Receipt

_MAX_PRINTED_BYTES = 8192


@click.command()
@click.option(
    "--source",
    "sources",
    metavar="NAME:SCHEME",
    multiple=True,
    required=True,
    help="Receive at /webhooks/NAME. SCHEME is standard, svix, clerk, stripe, github, shopify, twilio, "
    "slack, or module:name of your own. Repeat it for more sources.",
)
@click.option("--handlers", metavar="MODULE:ROUTER", help="Process events with this Router's handlers.")
@click.option("--forward", metavar="URL", help="Pass events on, signed with DISPATCHER_FORWARD_SECRETS.")
@click.option(
    "--processors",
    type=click.IntRange(1, 64),
    default=1,
    show_default=True,
    help="How many events to process at once, each in its own process.",
)
@click.option("--child", hidden=True, help="`server`, or a processor's name.")
def receive(
    sources: tuple[str, ...], handlers: str | None, forward: str | None, processors: int, child: str | None
) -> None:
    """Verify, store and process incoming webhooks, on PORT.

    Each source's secrets are in DISPATCHER_SOURCE_<NAME>_SECRETS: one secret, or a JSON list.
    Without --handlers or --forward, it prints each event, and the reason for each rejection.

    \b
    DISPATCHER_SOURCE_BILLING_SECRETS=whsec_... dispatcher receive --source billing:stripe
    """
    if handlers is not None and forward is not None:
        raise click.UsageError("Give --handlers or --forward, not both.")
    if child == "server":
        _serve(sources, is_printing=handlers is None and forward is None)
        return
    from dispatcher.receiver.forwarding import forwarder
    from dispatcher.receiver.settings import InboxSettings
    from dispatcher.receiver.sources import by_name

    settings, forward_secrets = load_settings(), InboxSettings.from_env().forward_secrets
    names = list(by_name(map(_source, sources)))
    options, router = [f"--source={each}" for each in sources], None
    if handlers is not None:
        options.append(f"--handlers={handlers}")
        router = _router(handlers)
    elif forward is not None:
        options.append(f"--forward={forward}")
        destination = parsed(url("https", "http"), forward, "--forward")
        router = forwarder(destination, forward_secrets, settings.request_timeout)
    if child and router:
        _process(child, router, names, settings)
    else:
        _supervise(options, names, processors if router else 0, settings)


def _supervise(options: list[str], names: list[str], processors: int, settings: Settings) -> None:
    from dispatcher.cli.supervisor import Supervisor
    from dispatcher.common import ids
    from dispatcher.receiver.storage import InboxDatabase
    from dispatcher.serving import server

    server.listen(settings.host, settings.port).close()
    InboxDatabase(None, settings).prepare()
    command = [sys.executable, "-P", "-m", "dispatcher", "receive", *options]
    with Supervisor() as supervisor:
        supervisor.start("server", [*command, "--child=server"])
        for _ in range(processors):
            # It keeps its name across restarts, so it can take back at once what it held when it died.
            supervisor.start("processor", [*command, f"--child={ids.new('proc')}"])
        supervisor.wait_for_port(urlsplit(settings.local_url).hostname, settings.port)
        for name in names:
            click.echo(f"Receiving at {settings.public_url}/webhooks/{name}", err=True)
        if settings.api_key:
            click.echo(
                f"Inbox at {settings.public_url}/inbox/ (the password is DISPATCHER_API_KEY)", err=True
            )
        supervisor.run()


def _serve(sources: tuple[str, ...], is_printing: bool) -> None:
    from gevent import monkey

    monkey.patch_all()
    from dispatcher.common import logs
    from dispatcher.receiver.server import serve
    from dispatcher.receiver.sources import by_name

    settings = load_settings()
    if is_printing and sys.stderr.isatty() and not os.getenv("DISPATCHER_LOG_LEVEL"):
        logs.configure("error")  # The log would only repeat what is printed.
    serve(by_name(map(_source, sources)), settings, _print if is_printing else None)


def _process(name: str, router: "Router", sources: list[str], settings: Settings) -> None:
    from dispatcher.common import tracing
    from dispatcher.receiver.metrics import ReceiverMetrics
    from dispatcher.receiver.processor import Processor
    from dispatcher.receiver.storage import InboxDatabase

    # Not an Event, whose `set` deadlocks if a second signal comes while it holds its lock.
    stop_signals: list[int] = []
    supervisor, give_up = os.getppid(), partial(os._exit, 1)
    # Once the supervisor is gone, nobody would end a handler that never finishes.
    signal.signal(
        signal.SIGTERM,
        lambda number, _: stop_signals.append(number) if os.getppid() == supervisor else give_up(),
    )
    tracing.configure("dispatcher-receiver")
    database = InboxDatabase(None, settings, is_prepared=True)
    metrics = ReceiverMetrics(database, sources)
    stopping = partial(bool, stop_signals)
    # A thread cannot be stopped, so a handler that overruns takes its process with it.
    Processor(router, database, metrics, sources, settings, stopping, name, on_overrun=give_up).run()


def _source(text: str) -> "Source":
    from dispatcher.receiver import Scheme, sources

    name, _, scheme = (part.strip() for part in text.partition(":"))
    if not scheme:
        raise Misconfigured(f"must be NAME:SCHEME, such as billing:stripe, not {text!r}.", field="--source")
    if ":" not in scheme:
        return sources.from_environment(name, scheme, os.environ)
    custom = _import(scheme, "--source")
    if not isinstance(custom, Scheme):
        raise Misconfigured(f"{scheme} must be an instance of a Scheme subclass.", field="--source")
    return sources.from_environment(name, custom, os.environ)


def _router(reference: str) -> "Router":
    from dispatcher.receiver import Router

    router = _import(reference, "--handlers")
    if not isinstance(router, Router):
        raise Misconfigured(f"{reference} is a {type(router).__name__}, not a Router.", field="--handlers")
    return router


def _import(reference: str, option: str) -> object:
    path, _, name = reference.partition(":")
    module_name = path.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not name or not module_name or module_name.startswith("."):
        raise Misconfigured("must name a module and an object in it, such as app.hooks:router.", field=option)
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise Misconfigured(f"{error}, from the folder {os.getcwd()}.", field=option) from None
    if not hasattr(module, name):
        raise Misconfigured(f"the module {module_name} has no {name!r}.", field=option)
    return getattr(module, name)


def _print(receipt: "Receipt", body: bytes) -> None:
    from dispatcher.contract.text import readable

    if receipt.reason:
        outcome, summary = click.style("rejected", fg="red"), f"{receipt.reason}: {receipt.detail}"
    else:
        outcome = click.style(receipt.outcome.replace("enqueued", "received"), fg="green")
        summary = f"{receipt.type} {receipt.event_id}" if receipt.type else ""
        summary += f" in {receipt.environment}" if receipt.environment else ""
    text = f"{clock.rfc3339(clock.now())} {receipt.source or '-'} {outcome} {printable(summary)}"
    # Anything but a terminal may be a log, where payloads do not belong.
    if receipt.outcome == "enqueued" and sys.stdout.isatty():
        text += f"\n{readable(body[:_MAX_PRINTED_BYTES])}"
        if len(body) > _MAX_PRINTED_BYTES:
            text += f"\n… and more: dispatcher inbox show {receipt.inbox_id}"
    click.echo(text)
