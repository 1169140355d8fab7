import os

import click

from dispatcher.cli.common import operate


@click.command()
@click.argument("customer")
@click.argument("event_type", metavar="TYPE")
@click.argument("data", default="{}")
@click.option("--id", "event_id", help="Your own id for the event.")
@click.option("--idempotency-key", help="Emitting again with this key returns the first event.")
@click.option(
    "--reference", "references", multiple=True, help="A value to search by, such as an order number."
)
def emit(
    customer: str,
    event_type: str,
    data: str,
    event_id: str | None,
    idempotency_key: str | None,
    references: list[str],
) -> None:
    """Emit an event and print it as JSON. DATA is any JSON value.

    \b
    Example:
      dispatcher emit acme invoice.paid '{"amount": 4200}' --reference order-1042
    """
    import msgspec

    from dispatcher import documents
    from dispatcher.emitting import Emitter
    from dispatcher.inputs import NewEvent

    fields = {
        "customer": customer,
        "type": event_type,
        "data": documents.decode(os.fsencode(data), msgspec.Raw),
        "id": event_id,
        "idempotency_key": idempotency_key,
        "references": references,
    }
    event = documents.convert(fields, NewEvent)
    services, actor = operate()
    click.echo(msgspec.json.encode(Emitter(services).emit(actor, event).event))
