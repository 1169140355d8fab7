import os
import platform
import subprocess
from functools import partial
from pathlib import Path

import click

from bench import connections, fairness, latency, long_log, partitions, receiving, rivals, throughput, usage
from bench.rig import Rig
from dispatcher.serving.server import allow_many_sockets
from tests.support.processes import ROOT

_IDS = [f"in_{number}" for number in range(1000, 1200)]
BENCHMARKS = {
    "drain": throughput.drain,
    "slow-replies": partial(throughput.drain, reply="slow"),
    "endpoints": partial(throughput.drain, endpoints=10_000),
    "https": partial(throughput.drain, is_https=True),
    "extras": throughput.drain_with_extras,
    "emit": throughput.single_emits,
    "filters": partial(throughput.single_emits, filter=[{"path": "id", "op": "in", "value": _IDS}]),
    "batch": throughput.batch_emits,
    "svix": throughput.svix_emits,
    "polls": throughput.idle_polls,
    "latency": latency.steady_traffic,
    "hanging": latency.hanging_endpoints,
    "backlog": latency.huge_backlog,
    "fairness": fairness.beside_nuisances,
    "connections": connections.limits_and_distance,
    "log": long_log.reading,
    "partitions": partitions.against_empty,
    "removal": partitions.removing_a_day,
    "retention": long_log.retention,
    "usage": usage.reports,
    "receiver": receiving.acknowledgements,
    "processor": receiving.processor,
    "cpu": rivals.costs,
    "rivals": rivals.compare,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Fresh starts to measure.")
@click.option("--scale", type=click.FloatRange(0.001), default=1.0, help="Multiplies the work.")
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Another checkout, to measure by turns with this one.",
)
@click.option(
    "--outpost",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="For `rivals` and `cpu`: your build of `outpost`, with `outpost-server` beside it.",
)
def main(names: tuple[str, ...], runs: int, scale: float, against: Path | None, outpost: Path | None) -> None:
    """Run the named benchmarks, or all of them, and print a table.

    Each benchmark starts the real processes against a loopback server, with 1 kB events. Its docstring in
    bench/ gives the method.

    A machine's speed drifts, so figures from separate runs say little about a change. Use --against to
    measure another checkout by turns with this one:

    \b
        git worktree add ../before HEAD~5
        scripts/bench drain emit --against ../before --runs 1

    The other checkout runs its own code and migrations, on its own database and Redis, but in this checkout's
    virtual environment. The ratio is this checkout's figure divided by the other's, as the median over pairs
    of neighbouring samples. Its range shows how noisy the machine was.

    BENCH_ONLY, a regular expression, chooses among the cases of `connections`, `extras`, `fairness`,
    `hanging`, `removal`, `receiver`, `processor`, `usage` and `rivals`:

    \b
        BENCH_ONLY='large log' scripts/bench fairness --runs 1
    """
    # Python would otherwise fall back on the installed package, and compare this checkout with itself.
    if against and not (against / "dispatcher" / "__main__.py").is_file():
        raise click.BadParameter("It has no dispatcher/__main__.py.", param_hint="--against")
    if outpost and (against or not names or not set(names) <= {"rivals", "cpu"}):
        raise click.UsageError("--outpost goes with `rivals` or `cpu`, and not with --against.")
    if outpost and not outpost.with_name("outpost-server").is_file():
        raise click.BadParameter("There is no `outpost-server` beside it.", param_hint="--outpost")

    other = against or outpost
    allow_many_sockets()
    postgres = subprocess.check_output(["initdb", "--version"], text=True).split()[2]
    click.echo(f"{os.cpu_count()} cores, Python {platform.python_version()}, PostgreSQL {postgres}\n")
    compared = [other.name, "ratio (range)"] if other else []
    columns = ["name", "figure", "this checkout", *compared, "goal"]
    click.echo(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    with Rig([ROOT, other] if other else [ROOT], scale, runs) as rig:
        for name in names or BENCHMARKS:
            for row in BENCHMARKS[name](rig):
                click.echo(f"| {name} | {' | '.join(row.cells())} |")


main(prog_name="scripts/bench")
