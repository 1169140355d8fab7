from pathlib import Path

import click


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
