import signal
import socket
import time
from contextlib import suppress
from typing import Any

import click
import msgspec
import requests
from urllib3.exceptions import NewConnectionError

from dispatcher.cli.common import environment_option
from dispatcher.cli.output import printable
from dispatcher.client import Client
from dispatcher.common import clock, url_checks
from dispatcher.common.errors import NotFound, Problem, Throttled, Unavailable
from dispatcher.contract import urls
from dispatcher.contract.masking import mask_url
from dispatcher.views import Message

_MARK = {"made_by": "dispatcher listen"}
_ABANDONED_AFTER = 86400
_FORWARD_SECONDS, _LEASE_SECONDS = 10, 15


def _forward_url(text: str) -> str:
    return url_checks.url("http", "https")(text if "://" in text else f"http://{text}")


@click.command()
@click.option("--customer", required=True, metavar="ID", help="The customer whose events to forward.")
@click.option(
    "--forward", required=True, metavar="URL", type=_forward_url, help="The URL to POST each event to."
)
@click.option(
    "--type", "types", multiple=True, metavar="PATTERN", help="Only these event types, such as invoice.*"
)
@click.option(
    "--secret", envvar="WEBHOOK_SECRET", show_envvar=True, help="Sign with this secret instead of a new one."
)
@click.option(
    "--version",
    metavar="LABEL",
    help="The payload version to get. By default a new endpoint's: the customer's, or else the newest.",
)
@click.option(
    "--oldest", is_flag=True, help="Get each event's oldest shape, like an endpoint with no version."
)
@environment_option("The environment to listen in. By default the key's own, and live for a key for all.")
def listen(
    customer: str,
    forward: str,
    types: tuple[str, ...],
    secret: str | None,
    version: str | None,
    oldest: bool,
    environment: str | None,
) -> None:
    """Forward a customer's events to a server on this machine, until Ctrl-C.

    It reaches the dispatcher at DISPATCHER_URL, with an admin or customer key in DISPATCHER_CLIENT_KEY.
    Events wait while the connection is down, and an event that your server refuses is sent again.

    \b
    Example:
      dispatcher listen --customer acme --forward localhost:3000/webhooks
    """
    if oldest and version is not None:
        raise click.UsageError("Give --version or --oldest, not both.")
    chosen: dict[str, Any] = {"version": version} if oldest or version is not None else {}
    # SIGINT too, which Python leaves ignored if it was so at the start, as in a script's background job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with Client(retries=1, environment=environment) as client, suppress(KeyboardInterrupt):
        _delete_abandoned(client, customer)
        description = f"dispatcher listen, on {socket.gethostname()}"
        endpoint = client.create_endpoint(
            customer=customer,
            kind="poll",
            description=description,
            metadata=_MARK,
            event_types=types or None,
            secret=secret,
            **chosen,
        )
        try:
            # The output may be a log. A secret that was made here ends with the endpoint; others do not.
            shown = mask_url(urls.mask(forward)[0])
            where = f" in {environment}" if environment else ""
            click.echo(f"Forwarding the events of {printable(customer)}{where} to {printable(shown)}")
            if endpoint.version:  # The customer's other endpoints may be on an older one.
                click.echo(f"Payload version {endpoint.version}. Choose another with --version or --oldest.")
            click.echo(f"Verify them with the secret {'that you gave' if secret else endpoint.secret}")
            _relay(client, endpoint.id, forward)
        finally:
            _delete(client, endpoint.id)


def _relay(client: Client, endpoint_id: str, url: str) -> None:
    with requests.Session() as local:
        local.trust_env, is_connected = False, True
        while True:
            try:
                # One at a time, so that a breakpoint in the server costs no other message its lease.
                found = client.poll(endpoint_id, limit=1, wait=25 * is_connected, lease=_LEASE_SECONDS)
                if not is_connected:
                    _say("Connected again.")
                is_connected = True
                if found and _forward(local, url, found[0]):
                    client.acknowledge(endpoint_id, [found[0].receipt])
            except (Unavailable, Throttled):
                if is_connected:
                    _say("Lost the dispatcher. Events wait until it is back.")
                is_connected = False
                time.sleep(1)
            except NotFound:
                raise click.ClickException("Its endpoint has been deleted. Run the command again.") from None


def _forward(local: requests.Session, url: str, message: Message) -> bool:
    event_type, body, is_waiting = "", message.body.encode(), False
    with suppress(msgspec.DecodeError, KeyError, TypeError):  # A raw body has no envelope.
        event_type = msgspec.json.decode(body)["type"]
    while True:
        try:
            started = time.monotonic()
            status = local.post(
                url, body, headers=message.headers, timeout=_FORWARD_SECONDS, allow_redirects=False
            ).status_code
            result = f"{status} in {(time.monotonic() - started) * 1000:.0f} ms"
            break
        except requests.RequestException as error:
            if not (error.args and isinstance(getattr(error.args[0], "reason", None), NewConnectionError)):
                status, result = 0, "no answer"
                break
        # The message is kept and not fetched again, so that a stopped server uses no attempts.
        if not is_waiting:
            _say("Your server is not running. Events wait until it is.")
        is_waiting = True
        time.sleep(1)
    is_accepted = 200 <= status < 300
    result += "" if is_accepted else "; it will come again while it has tries left"
    _say(f"{message.headers['webhook-id']}  {event_type}  {result}")
    return is_accepted


def _say(line: str) -> None:
    click.echo(f"{time.strftime('%H:%M:%S')}  {printable(line)}")


def _delete_abandoned(client: Client, customer: str) -> None:
    """Those of runs that were killed, or that ended without a connection."""
    for each in list(client.list_endpoints(customer=customer)):
        if each.metadata == _MARK and (each.polled_at or each.created_at) < clock.after(-_ABANDONED_AFTER):
            _delete(client, each.id)


def _delete(client: Client, endpoint_id: str) -> None:
    try:
        client.delete_endpoint(endpoint_id)
    except NotFound:
        pass
    except Problem as problem:
        click.echo(
            f"The endpoint {endpoint_id} is left, and a run a day from now will delete it. {problem}",
            err=True,
        )
