"""`dispatcher receive`: the bundled receiver as a server of its own."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

import click

from dispatcher import clock
from dispatcher.cli.output import printable
from dispatcher.errors import Misconfigured
from dispatcher.settings import Settings, url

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
def receive(sources: tuple[str, ...], handlers: str | None, forward: str | None, processors: int) -> None:
    """Verify, store and process incoming webhooks, on PORT.

    Each source's secrets are in DISPATCHER_SOURCE_<NAME>_SECRETS, separated by commas. Without
    --handlers or --forward, it prints each event, and the reason for each rejection.

    \b
    DISPATCHER_SOURCE_BILLING_SECRETS=whsec_... dispatcher receive --source billing:stripe
    """
    if handlers is not None and forward is not None:
        raise click.UsageError("Give --handlers or --forward, not both.")
    from dispatcher import logs, serving
    from dispatcher.receiver import supervisor
    from dispatcher.receiver.settings import InboxSettings
    from dispatcher.receiver.storage import InboxDatabase

    settings, forward_secrets = Settings.from_env(), InboxSettings.from_env().forward_secrets
    names = list(_sources(sources))
    router = None
    if handlers is not None:
        router = _router(handlers)
    elif forward is not None:
        router = _forwarder(forward, forward_secrets, settings)
    logs.configure(settings.log_level)
    InboxDatabase(None, settings).prepare()
    bound = serving.listen(settings.host, settings.port)
    for name in names:
        click.echo(f"Receiving at {settings.public_url}/webhooks/{name}", err=True)
    if settings.api_key:
        click.echo(f"Inbox at {settings.public_url}/inbox/ (the password is DISPATCHER_API_KEY)", err=True)

    # The server is a fresh interpreter, so that it runs on gevent and users' handlers do not.
    server = [sys.executable, "-P", "-m", "dispatcher", "receive-server", *([] if router else ["--print"])]
    server += ["--", str(bound.fileno()), *sources]
    work = supervisor.processors(router, names, settings, processors) if router else []
    sys.exit(supervisor.run(server, bound, work))


@click.command("receive-server", hidden=True)
@click.option("--print", "is_printing", is_flag=True)
@click.argument("listener", type=int)
@click.argument("sources", nargs=-1)
def receive_server(is_printing: bool, listener: int, sources: tuple[str, ...]) -> None:
    """The child of `receive` that answers on the socket which it inherits."""
    from gevent import monkey

    monkey.patch_all()
    import socket

    from dispatcher import logs
    from dispatcher.receiver.server import Server

    settings = Settings.from_env()
    # On a terminal the log would only repeat what is printed.
    is_quiet = is_printing and sys.stderr.isatty() and not os.getenv("DISPATCHER_LOG_LEVEL")
    logs.configure("error" if is_quiet else settings.log_level)
    Server(_sources(sources), settings, _print if is_printing else None).run(socket.socket(fileno=listener))


def _sources(options: tuple[str, ...]) -> dict[str, "Source"]:
    from dispatcher.receiver.sources import by_name

    return by_name(map(_source, options))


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


def _forwarder(destination: str, secrets: tuple[str, ...], settings: Settings) -> "Router":
    from dispatcher.receiver import forwarding

    try:
        url("https", "http")(destination)
    except ValueError as error:
        raise Misconfigured(str(error), field="--forward") from None
    return forwarding.forwarder(destination, secrets, settings.request_timeout)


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
    from dispatcher.receiver.messages import readable

    if receipt.reason:
        outcome, summary = click.style("rejected", fg="red"), f"{receipt.reason}: {receipt.detail}"
    else:
        outcome = click.style(receipt.outcome.replace("enqueued", "received"), fg="green")
        summary = f"{receipt.type} {receipt.event_id}" if receipt.type else ""
    text = f"{clock.rfc3339(clock.now())} {receipt.source or '-'} {outcome} {printable(summary)}"
    # Anything but a terminal may be a log, where payloads do not belong.
    if receipt.outcome == "enqueued" and sys.stdout.isatty():
        text += f"\n{readable(body[:_MAX_PRINTED_BYTES])}"
        if len(body) > _MAX_PRINTED_BYTES:
            text += f"\n… and more: dispatcher inbox show {receipt.inbox_id}"
    click.echo(text)
