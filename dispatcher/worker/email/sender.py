"""Hands letters to the mail server. A letter's row goes only once the server has taken it."""

import smtplib
import time
from functools import partial

import gevent
import msgspec
from sqlalchemy import Connection, exists, select

from dispatcher.common import backoff, clock, ids, logs
from dispatcher.common.logs import log
from dispatcher.db.maintenance_tables import letters
from dispatcher.db.records import Record
from dispatcher.db.rows import CustomerRow
from dispatcher.db.tables import customers
from dispatcher.engine import alerts, audit
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.alert_rules import News, moment
from dispatcher.engine.services import Services
from dispatcher.operations.customers.customer_settings import Subscription
from dispatcher.worker.email import composing, drafting, smtp

_LETTERS_A_CONNECTION = 50
# A letter is its worker's for twice as long as sending it may take.
_LONGEST_SENDING = 60
# A day as a rule, since a refusal for good is often the installation's own mistake, such as no password.
_INTERVALS_TO_GIVE_UP = 48
_EARLIER = letters.alias()
# So that "has recovered" never overtakes "is failing".
_IS_FIRST = ~exists().where(
    _EARLIER.c.customer_id == letters.c.customer_id,
    _EARLIER.c.address == letters.c.address,
    _EARLIER.c.id < letters.c.id,
)


class _Letter(Record, frozen=True):
    table = letters

    id: str
    customer_id: str
    address: str
    news: object
    tries: int


class EmailSender:
    """One worker's chore. It runs beside the deliveries, and holds no lock while it talks to the server."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._moment = moment(alerts.interval(services.settings)).total_seconds()
        self._failed_connections = 0
        self._connects_from = 0.0

    @property
    def interval(self) -> float:
        return self._moment / 2

    def send_due(self) -> None:
        while not self.do_round():
            pass

    def do_round(self) -> float:
        """Returns the seconds to rest."""
        drafting.draft_due(self._services)
        if time.monotonic() < self._connects_from:
            return self._moment / 2
        due = select(letters.c.id).where(letters.c.due_at <= clock.now(), _IS_FIRST).order_by(letters.c.id)
        with self._services.database.read() as connection:
            found = connection.scalars(due.limit(_LETTERS_A_CONNECTION)).all()
        if not found:
            return self._moment / 2
        try:
            with smtp.connected(self._services.settings) as server:
                for letter_id in found:
                    self._post(server, letter_id)
            self._failed_connections = 0
        except smtp.Down as problem:
            log.warning("mail_server_unavailable", reason=problem.detail)
            self._failed_connections += 1
            wait = backoff.delay(self._failed_connections, self._moment / 2, 2, self._moment * 6)
            self._connects_from = time.monotonic() + wait
        return 0

    def _post(self, server: smtplib.SMTP, letter_id: str) -> None:
        services = self._services
        if not (claimed := services.database.transact(partial(_claim, letter_id))):
            return
        letter, account = claimed
        try:
            reader, news = (
                Subscription(letter.customer_id, letter.address),
                msgspec.convert(letter.news, list[News]),
            )
            message = composing.compose(
                services.settings, services.encryptor, letter.id, reader, account, news
            )
        except Exception as error:  # It is tried again when its lease ends, and holds up no other address.
            log.error("worker_fault", letter_id=letter.id, **logs.fault(error))
            return
        try:
            with gevent.Timeout(_LONGEST_SENDING, TimeoutError("it was too slow")):
                smtp.send(server, services.settings, letter.address, message)
        except smtp.Refused as refusal:
            log.warning(
                "letter_refused", letter_id=letter.id, customer=letter.customer_id, reply=refusal.reply
            )
            patience = alerts.interval(services.settings) * _INTERVALS_TO_GIVE_UP
            if refusal.reply >= 500 and clock.now() - ids.created_at(letter.id) > patience:
                self._finish(letter, "letter.abandoned", reason=refusal.detail)
            else:
                self._postpone(letter, letter.tries + 1)
        except OSError:
            self._postpone(letter, letter.tries)
            raise
        else:
            self._finish(
                letter, "letter.sent", about=sorted({f"{each.endpoint} {each.kind}" for each in news})
            )

    def _postpone(self, letter: _Letter, tries: int) -> None:
        wait = backoff.delay(max(tries, 1), self._moment, 4, 12 * self._services.settings.mail_interval)
        with self._services.database.write() as connection:
            connection.execute(
                letters.update().filter_by(id=letter.id).values(tries=tries, due_at=clock.after(wait))
            )

    def _finish(self, letter: _Letter, action: str, **details: object) -> None:
        with self._services.database.write() as connection:
            # Unless its customer was erased meanwhile, whom the address would outlive.
            if connection.execute(letters.delete().filter_by(id=letter.id)).rowcount:
                after = {"to": letter.address, **details}
                audit.record(
                    connection, SYSTEM, action, customer=letter.customer_id, target=letter.id, after=after
                )


def _claim(letter_id: str, connection: Connection) -> tuple[_Letter, str] | None:
    """With its customer's name. None if another worker has it, or its reader has unsubscribed."""
    taking = letters.update().where(letters.c.id == letter_id, letters.c.due_at <= clock.now())
    leased = taking.values(due_at=clock.after(2 * _LONGEST_SENDING)).returning(*_Letter.columns())
    if letter := _Letter.first(connection, leased):
        customer = CustomerRow.one(
            connection, CustomerRow.select().where(customers.c.id == letter.customer_id)
        )
        if letter.address in (customer.alert_emails or ()):
            return letter, customer.name or customer.id
        connection.execute(letters.delete().filter_by(id=letter.id))
    return None
