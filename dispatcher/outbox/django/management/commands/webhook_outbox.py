"""`dispatcher outbox` for a product that has only the light client. It uses the product's own DATABASES."""

import logging
import os
import sys
from typing import Any

from django import db
from django.core.management.base import BaseCommand, CommandError, CommandParser

from dispatcher.common import logs, settings
from dispatcher.common.errors import Problem, outage_reason
from dispatcher.contract.text import storable
from dispatcher.outbox import forwarder, transactions
from dispatcher.outbox.django.forwarding import DjangoOutbox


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
            help="`rejected` lists the rows that were set aside, and `retry` puts them back in line.",
        )
        add("event_ids", nargs="*", metavar="ID", help="The rows to retry; without any, all of them.")
        add(
            "--once",
            action="store_true",
            help="Forward what is waiting and exit; with 1 if a row was rejected.",
        )
        add("--interval", default="0.25", metavar="SECONDS", help="How long to wait when the table is empty.")
        add(
            "--database",
            default=db.DEFAULT_DB_ALIAS,
            choices=list(db.connections),
            help="Its alias in DATABASES.",
        )

    def handle(self, *_: Any, action: str, event_ids: list[str], database: str, **options: Any) -> None:
        if event_ids and action != "retry":
            raise CommandError("Only `retry` takes ids.")
        try:
            if not logging.getLogger("dispatcher").hasHandlers():  # Otherwise the product's LOGGING decides.
                logs.configure(os.environ.get("DISPATCHER_LOG_LEVEL", "").strip().lower() or "info")
            if transactions.NAME not in db.connections[database].introspection.table_names():
                raise CommandError(f"There is no table {transactions.NAME}. Run `manage.py migrate`.")
            outbox = DjangoOutbox(database)
            if action == "rejected":
                self._list_rejected(outbox)
            elif action == "retry":
                self._retry(outbox, event_ids)
            elif options["once"]:
                self._forward_once(outbox)
            else:
                forwarder.run(outbox, _interval(options["interval"]), forwarder.catch_stop_signals())
        except Problem as problem:
            raise CommandError(str(problem)) from None
        except db.Error as error:
            raise CommandError(f"The database cannot be used: {outage_reason(error)}") from None

    def _forward_once(self, outbox: DjangoOutbox) -> None:
        forwarded, set_aside = forwarder.forward_all(outbox)
        self.stdout.write(f"Forwarded {forwarded:,}, rejected {set_aside:,}.")
        if set_aside:
            raise CommandError("See why with `manage.py webhook_outbox rejected`.")

    def _list_rejected(self, outbox: DjangoOutbox) -> None:
        lines = ["{position}  {id}  {rejection}".format_map(row) for row in outbox.list_rejected()]
        for line in lines or ["No row has been rejected."]:
            self.stdout.write(storable(line, sys.maxsize))

    def _retry(self, outbox: DjangoOutbox, event_ids: list[str]) -> None:
        count = outbox.retry_rejected(event_ids)
        if event_ids and not count:
            raise CommandError("No rejected row has such an id. See `manage.py webhook_outbox rejected`.")
        self.stdout.write(f"Rows put back in line: {count:,}.")


def _interval(given: str) -> float:
    try:
        return settings.number(0.01, 3600)(given)
    except ValueError as error:
        raise CommandError(f"--interval {error}.") from None
