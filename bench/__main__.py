import os
import platform
import subprocess
from functools import partial
from pathlib import Path

import click

from bench import (
    drain,
    fairness,
    footprint,
    intake,
    kinds,
    latency,
    long_log,
    ordinary_day,
    peer_drain,
    pooled,
    receiving,
    release,
    upkeep,
)
from bench.rig import Rig
from bench.rivals import comparison

BENCHMARKS = {
    "drain": drain.hundred_endpoints,
    "peers": peer_drain.peers,
    "rivals": comparison.compare,
    "endpoints": drain.many_endpoints,
    "https": drain.https,
    "extras": drain.extras,
    "encryption": drain.encryption,
    "hostile": latency.hostile_extras,
    "kinds": kinds.drains,
    "polls": kinds.idle_polls,
    "sqlite": drain.sqlite,
    "pgbouncer": pooled.beside_direct,
    "latency": latency.steady_traffic,
    "release": release.rates,
    "release-latency": release.delays,
    "cpu": ordinary_day.cpu,
    "disk": ordinary_day.disk,
    "retention": upkeep.retention,
    "migration": upkeep.migration,
    "rate-limit": latency.rate_limit,
    "hanging": latency.hanging_endpoints,
    "backlog": latency.huge_backlog,
    "fairness": fairness.beside_nuisances,
    "log": long_log.reading,
    "emit": intake.emit,
    "svix": intake.svix_emit,
    "receiver": receiving.acknowledgements,
    "processor": receiving.processor,
    "idle": footprint.idle,
    "large-events": footprint.large_events,
    "soak": footprint.soak,
}
BINARY = click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Runs for each median.")
@click.option(
    "--scale", type=click.FloatRange(0.001, 1), default=1.0, help="Shrinks the work, to try the code."
)
@click.option("--svix", type=BINARY, help="For `rivals`: your build of `svix-server`.")
@click.option("--outpost", type=BINARY, help="For `rivals`: your `outpost`, with `outpost-server` beside it.")
def main(names: tuple[str, ...], runs: int, scale: float, svix: Path | None, outpost: Path | None) -> None:
    """Run the named benchmarks, or all of them, and print a table."""
    if outpost and not outpost.with_name("outpost-server").is_file():
        raise click.BadParameter("There is no `outpost-server` beside it.", param_hint="--outpost")
    benchmarks = BENCHMARKS | {"rivals": partial(comparison.compare, svix=svix, outpost=outpost)}
    postgres = subprocess.run(
        ["initdb", "--version"], capture_output=True, text=True, check=True
    ).stdout.split()[2]
    click.echo(f"{os.cpu_count()} cores, Python {platform.python_version()}, PostgreSQL {postgres}\n")
    click.echo("| work | measured | target | met |\n| --- | --- | --- | --- |")
    with Rig(scale, runs) as rig:
        for name in names or BENCHMARKS:
            for figure in benchmarks[name](rig):
                verdict = "" if figure.is_met is None or scale < 1 else "yes" if figure.is_met else "NO"
                click.echo(f"| {figure.work} | {figure.measured} | {figure.target} | {verdict} |")


main(prog_name="scripts/bench")
