"""`dispatcher outbox` for a product that has only the light client. It uses the product's own DATABASES."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django import db
from django.core.management.base import BaseCommand, CommandError, CommandParser

from dispatcher.common.errors import Problem, outage_reason
from dispatcher.outbox import commands
from dispatcher.outbox.storage import Outbox
from dispatcher.outbox.transactions import NAME

_COMMAND = "manage.py webhook_outbox"


class DjangoOutbox(Outbox):
    outages = (db.Error,)

    def __init__(self, alias: str) -> None:
        self._connection = db.connections[alias]
        super().__init__(self._connection.vendor)
        if NAME not in self._connection.introspection.table_names():
            raise CommandError(f"There is no table {NAME}. Run `manage.py migrate`.")

    @contextmanager
    def execute(self, statement: str, values: Sequence[object]) -> Iterator[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(statement, values)
            yield cursor

    def disconnect(self) -> None:
        self._connection.close()


class Command(BaseCommand):  # type: ignore[misc]
    help = (
        "Forward events from the outbox table to DISPATCHER_URL, with the API key in DISPATCHER_CLIENT_KEY."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "action",
            nargs="?",
            choices=["forward", "rejected", "retry"],
            default="forward",
            help="`rejected` lists the rows that the API refused, and `retry` has them forwarded again.",
        )
        add("event_ids", nargs="*", metavar="ID", help="The events to retry; without any, all of them.")
        add(
            "--once",
            action="store_true",
            help="Forward the waiting rows and exit. The exit code is 1 if a row was rejected.",
        )
        add("--json", action="store_true", help="With `rejected`, print one JSON object a line.")
        add("--interval", type=float, default=0.25, help="Seconds to wait when the table is empty.")
        add("--environment", metavar="NAME", help="Where rows that name none go. By default, the key's own.")
        add(
            "--database",
            default=db.DEFAULT_DB_ALIAS,
            choices=list(db.connections),
            help="Its alias in DATABASES.",
        )

    def handle(self, *_: Any, action: str, event_ids: list[str], database: str, **options: Any) -> None:
        if event_ids and action != "retry":
            raise CommandError("Only `retry` takes ids.")
        if options["environment"] is not None and action != "forward":
            raise CommandError("Only `forward` takes --environment.")
        try:
            outbox = DjangoOutbox(database)
            if action == "rejected":
                lines = commands.list_rejected(outbox, as_json=options["json"])
            elif action == "retry":
                lines = commands.retry(outbox, _COMMAND, event_ids)
            else:
                lines = commands.forward(
                    outbox, _COMMAND, options["once"], options["interval"], options["environment"]
                )
            for line in lines:
                self.stdout.write(line)
        except Problem as problem:
            raise CommandError(str(problem)) from None
        except db.Error as error:
            raise CommandError(f"The database cannot be used: {outage_reason(error)}") from None
