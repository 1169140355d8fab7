"""What the demo's receiver does with an event once it has verified and stored it."""

import click
from sqlalchemy.orm import Session

from dispatcher.cli.demo.samples import is_sample
from dispatcher.cli.output import printable
from dispatcher.receiver import Event, Router

router = Router()


@router.on("*")
def announce(event: Event, _session: Session) -> None:
    """Sample traffic passes in silence, so that the user's own events stand out."""
    if not is_sample(event.payload):
        verified = click.style("Verified", fg="green", bold=True)
        click.echo(f"{verified} {printable(event.type)} {printable(event.id)} at the local receiver")
