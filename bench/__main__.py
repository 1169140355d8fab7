import os
import platform
import subprocess

import click

from bench import drain, fairness, footprint, intake, latency, long_log, peer_drain
from bench.rig import Rig

BENCHMARKS = {
    "drain": drain.hundred_endpoints,
    "peers": peer_drain.peers,
    "endpoints": drain.many_endpoints,
    "https": drain.https,
    "sqlite": drain.sqlite,
    "latency": latency.steady_traffic,
    "rate-limit": latency.rate_limit,
    "hanging": latency.hanging_endpoints,
    "backlog": latency.huge_backlog,
    "fairness": fairness.beside_nuisances,
    "log": long_log.reading,
    "emit": intake.emit,
    "receiver": intake.receiver,
    "idle": footprint.idle,
    "large-events": footprint.large_events,
    "soak": footprint.soak,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Runs for each median.")
@click.option(
    "--scale", type=click.FloatRange(0.001, 1), default=1.0, help="Shrinks the work, to try the code."
)
def main(names: tuple[str, ...], runs: int, scale: float) -> None:
    """Run the named benchmarks, or all of them, and print a table."""
    postgres = subprocess.run(
        ["initdb", "--version"], capture_output=True, text=True, check=True
    ).stdout.split()[2]
    click.echo(f"{os.cpu_count()} cores, Python {platform.python_version()}, PostgreSQL {postgres}\n")
    click.echo("| work | measured | target | met |\n| --- | --- | --- | --- |")
    with Rig(scale, runs) as rig:
        for name in names or BENCHMARKS:
            for figure in BENCHMARKS[name](rig):
                verdict = "" if figure.is_met is None or scale < 1 else "yes" if figure.is_met else "NO"
                click.echo(f"| {figure.work} | {figure.measured} | {figure.target} | {verdict} |")


main(prog_name="scripts/bench")
