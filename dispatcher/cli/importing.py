import os
import re
import time
from collections import Counter

import click

from dispatcher.cli.common import environment_option, open_installation
from dispatcher.cli.output import printable
from dispatcher.common import url_checks
from dispatcher.common.errors import Misconfigured
from dispatcher.contract.text import plural
from dispatcher.operations.installation import secret_key
from dispatcher.operations.svix.importing import copying
from dispatcher.operations.svix.importing.account import Account

_PROGRESS_EVERY = 2.0


@click.group("import")
def importing() -> None:
    """Copy an account from another service."""


@importing.command()
@click.option(
    "--url",
    required=True,
    type=url_checks.url("https", "http"),
    metavar="URL",
    help="Svix's API, such as https://api.eu.svix.com.",
)
@click.option("--dry-run", is_flag=True, help="Read and check everything, and change nothing.")
@environment_option("The environment to copy into. By default, live.")
def svix(url: str, dry_run: bool, environment: str | None) -> None:
    """Copy event types, applications and endpoints from Svix, with the token in SVIX_AUTH_TOKEN.

    Run the import again to copy what has changed at Svix, or to continue after an interruption. It never
    undoes a change that was made in the dispatcher.
    """
    if not re.fullmatch(r"[!-~]+", token := os.environ.get("SVIX_AUTH_TOKEN", "").strip()):
        raise Misconfigured("must be an API token of the account to copy.", field="SVIX_AUTH_TOKEN")
    services, actor = open_installation(environment)
    if not dry_run:
        secret_key.require_right_key(services)
    copied: Counter[str] = Counter()
    gaps: list[str] = []
    shown_at = 0.0
    for step in copying.steps(services, actor, Account(url, token), dry_run=dry_run):
        copied[step.kind] += step.is_copied
        gaps += [f"- {step.kind} {step.name}: {gap}" for gap in step.gaps]
        if time.monotonic() - shown_at > _PROGRESS_EVERY:
            shown_at = time.monotonic()
            click.echo(f"So far: {_counts(copied)}.", err=True)
    click.echo(f"{'Would copy' if dry_run else 'Copied'} {_counts(copied)}.")
    click.echo(f"{plural(len(gaps), 'thing')} could not be copied:" if gaps else "Nothing is left over.")
    for gap in gaps:
        click.echo(printable(gap))


def _counts(copied: Counter[str]) -> str:
    return ", ".join(plural(copied[kind], kind) for kind in ("event type", "application", "endpoint"))
