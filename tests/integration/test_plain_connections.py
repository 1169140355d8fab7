import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

from dispatcher import outbox, testing
from dispatcher.client import Client, Invalid
from tests.support.processes import environment, run_cli


@pytest.fixture
def connection(product_database, database_url):
    is_sqlite = database_url.startswith("sqlite")
    path = database_url.removeprefix("sqlite:///")
    with closing(
        sqlite3.connect(path) if is_sqlite else psycopg.connect(path, row_factory=dict_row)
    ) as plain:
        yield plain


def test_a_drivers_own_connection_emits_in_its_transaction(connection, customer, sink, forwarder_settings):
    hook = sink.hook()
    customer.endpoint(hook)
    outbox.emit(connection, **customer.event(data="rolled back"))
    connection.rollback()
    kept = outbox.emit(connection, **customer.event(data="it's 100%s ?"))
    with pytest.raises(Invalid, match="type"):
        outbox.emit(connection, **customer.event("two words"))
    assert [(each.id, each.data) for each in testing.outbox_events(connection)] == [(kept, "it's 100%s ?")]
    connection.commit()

    run_cli("outbox", "--once", env=environment(**forwarder_settings), check=True)
    customer.settle()
    assert hook.event_ids == [kept]


def test_what_holds_no_transaction_is_refused_by_name(connection, product_database):
    for wrong in (connection.cursor(), product_database, None):
        with pytest.raises(TypeError, match=f"django.db.connection.*not this {type(wrong).__name__}"):
            outbox.emit(wrong, customer="acme", type="a", data=1)


def test_an_asyncio_connection_is_refused_rather_than_never_awaited(postgres):
    async def emit():
        async with await psycopg.AsyncConnection.connect(postgres.url()) as connection:
            outbox.emit(connection, customer="acme", type="a", data=1)

    with pytest.raises(TypeError, match="asyncio"):
        asyncio.run(emit())


def test_capture_makes_portal_links_that_say_what_was_asked():
    with testing.capture() as emitted:
        link = Client().create_portal_link("a@b", read_only=True, theme="dark")
        assert link.url == "https://dispatcher.invalid/portal/open?customer=a%40b&read_only=true&theme=dark"
        assert Client().create_portal_link(7).url.endswith("?customer=7")
        for customer, options in (
            ("two words", {}),
            ("acme", {"theme": "blue"}),
            ("acme", {"expires_in": 0}),
        ):
            with pytest.raises(Invalid):
                Client().create_portal_link(customer, **options)
    assert emitted == []
