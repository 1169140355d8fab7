"""What the tests of e-mail do to a customer, and wait for."""

from sqlalchemy import select

from dispatcher.db.tables import alerts, letters
from tests.support.waiting import wait_for


def listen(customer, *addresses):
    customer.api.call(
        "PUT", f"/v1/customers/{customer.id}", {"name": "Acme <Ltd>", "alert_emails": addresses}
    )


def send(customer, count=1):
    customer.emit_many(count)
    customer.settle()


def rows(stack, table, customer):
    with stack.services.database.read() as connection:
        return connection.execute(select(table).where(table.c.customer_id == customer.id)).all()


def wait_until_sent(stack, customer):
    wait_for(lambda: not any(row.due_at for row in rows(stack, alerts, customer)))
    wait_for(lambda: not rows(stack, letters, customer))


def lists(customer):
    shown = customer.api.get(f"/v1/customers/{customer.id}")
    return shown["alert_emails"], shown["unsubscribed_emails"]
