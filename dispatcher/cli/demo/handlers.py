"""What the demo's receiver does with an event once it has verified and stored it."""

import click
from sqlalchemy.orm import Session

from dispatcher.cli.output import printable
from dispatcher.receiver import Event, Router

router = Router()


@router.on("*")
def announce(event: Event, _session: Session) -> None:
    """Sample traffic passes in silence, so that the user's own events stand out."""
    data = event.payload.get("data", event.payload) if isinstance(event.payload, dict) else None
    if not (isinstance(data, dict) and data.get("sample") is True):
        verified = click.style("Verified", fg="green", bold=True)
        click.echo(f"{verified} {printable(event.type)} {printable(event.id)} at the local receiver")
