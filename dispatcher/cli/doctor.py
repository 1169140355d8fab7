from collections import Counter
from contextlib import closing

import click
import msgspec

from dispatcher.cli.output import json_option, printable
from dispatcher.common import data_folder, logs
from dispatcher.common.settings import Settings
from dispatcher.contract.text import plural
from dispatcher.engine.services import Services
from dispatcher.operations.doctor import checks
from dispatcher.operations.doctor.findings import Finding

_COLORS = {"ok": "green", "warning": "yellow", "problem": "red", "skipped": None}


@click.command()
@json_option
@click.option("--strict", is_flag=True, help="Exit with 1 after a warning too.")
def doctor(as_json: bool, strict: bool) -> None:
    """Check the installation, and say what to change.

    Run it with the settings of `web`. It changes nothing, and exits with 1 if it finds a problem.

    \b
    Versions     The database, its tables and secret key, Redis, the workers and `web`.
    Connections  The limits of PostgreSQL, its role and database, PgBouncer and Redis.
    Partitions   They are made ahead, and the expired ones are dropped.
    Vacuum       Autovacuum, dead rows, old transactions and slots, transaction ids.
    Redis        Each node is a primary, has free memory, and evicts no keys.
    Clocks       This machine's, against PostgreSQL's and Redis's.
    Workers      At least one runs, and none is stalled.
    Public URL   It uses HTTPS, and its /healthz leads to a `web` with this secret key.
    Mail         The server accepts the connection and the password. Nothing is sent.
    Sign-in      Someone can sign in, and the identity provider responds.

    A check is skipped if its feature is off, an earlier check failed, or a managed service hides what it
    reads. Connections are counted for every live worker but only one `web`, so add your others.
    """
    settings = data_folder.existing(Settings.from_env(), may_make_key=False)
    logs.configure("error")  # A command reports its own errors.
    counts = Counter[str]()
    with closing(Services(settings)) as services:
        for finding in checks.run(services):
            counts[finding.status] += 1
            click.echo(msgspec.json.encode(finding) if as_json else _lines(finding))
    if not as_json:
        click.echo(f"\n{plural(counts['problem'], 'problem')} and {plural(counts['warning'], 'warning')}.")
    if counts["problem"] or (strict and counts["warning"]):
        raise SystemExit(1)


def _lines(finding: Finding) -> str:
    width = max(len(each.name) for each in checks.CHECKS) + 2
    status = click.style(f"{finding.status:<9}", fg=_COLORS[finding.status])
    texts = [printable(each) for each in (finding.summary, finding.cause, finding.remedy) if each]
    return f"{status}{finding.check:<{width}}" + f"\n{'':<{9 + width}}".join(texts)
