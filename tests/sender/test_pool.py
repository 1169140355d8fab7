"""A process's database connections: how many, for whom, and for how long."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from sqlalchemy import text

from dispatcher.common.errors import Overloaded, QueryTimeout, Unavailable
from dispatcher.db import pool, shares
from dispatcher.db.database import Database
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.shares import GENERAL, LOCKED, OWN_TRANSACTIONS, Borrower, borrowing_as
from tests.support.stack import Stack
from tests.support.waiting import wait_for

ENDLESS = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) FROM up"
SLEEPING = "SELECT pg_sleep(1000)"


def endless(connection):
    connection.exec_driver_sql(ENDLESS if connection.dialect.name == "sqlite" else SLEEPING)


def read_as(database, borrower, work=lambda connection: connection.scalar(text("SELECT 1"))):
    with borrowing_as(borrower), database.read() as connection:
        return work(connection)


class Limited:
    """A database whose owner may open only so many connections, as on a small managed plan."""

    def __init__(self, postgres, most):
        self._postgres, self.role = postgres, f"role_{uuid.uuid4().hex}"
        postgres.execute(f"CREATE ROLE {self.role} LOGIN CONNECTION LIMIT {most}")
        postgres.execute(f"CREATE DATABASE {self.role} OWNER {self.role}")
        self.url = postgres.url(self.role).replace("//postgres@", f"//{self.role}@")

    def connections(self, query="%"):
        counting = "SELECT FROM pg_stat_activity WHERE usename = %s AND query LIKE %s"
        with psycopg.connect(self._postgres.url()) as connection:
            return connection.execute(counting, [self.role, query]).rowcount


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        yield opened


def test_borrowers_get_their_shares_and_two_connections_are_kept_from_all_of_them(database, monkeypatch):
    def is_lent(share, owner):
        with monkeypatch.context() as patch, borrowing_as(Borrower(share, owner)):
            patch.setattr(share, "wait", 0.3)
            try:
                return bool(held.enter_context(database.read()))
            except Unavailable:
                return False

    with ExitStack() as held:
        assert [is_lent(GENERAL, owner) for owner in "aabcd"] == [True, False, True, True, False]
        assert [is_lent(LOCKED, owner) for owner in "efg"] == [True, True, False]
        assert [is_lent(OWN_TRANSACTIONS, owner) for owner in "hi"] == [True, False]
        held.enter_context(database.read())
        held.enter_context(database.write())
        monkeypatch.setattr(pool, "_WAIT_SECONDS", 0)
        with pytest.raises(Overloaded):
            held.enter_context(database.read())
    assert read_as(database, Borrower(GENERAL, "a")) == 1


def test_one_who_asks_again_at_once_goes_behind_those_who_wait(database):
    served = []

    def read(name):
        read_as(database, Borrower(GENERAL, "one customer"), lambda _: served.append(name))

    with ThreadPoolExecutor(1) as threads:
        with borrowing_as(Borrower(GENERAL, "one customer")), database.read():
            threads.submit(read, "a page")
            wait_for(lambda: database._pool._borrowers_waiting)
        read("the export's next part")
    assert served == ["a page", "the export's next part"]


def test_owners_take_turns_and_a_request_that_has_written_goes_first(database, monkeypatch):
    served, waiting = [], database._pool._borrowers_waiting._queues
    monkeypatch.setattr(GENERAL, "fraction", 0)
    with ThreadPoolExecutor(4) as threads, borrowing_as(Borrower(GENERAL, "holder")), database.read():
        for count, name in enumerate(["a1", "a2", "b", "a written"], 1):
            borrower = Borrower(GENERAL, name[0], lambda: False, has_written="written" in name)
            threads.submit(read_as, database, borrower, lambda _, name=name: served.append(name))
            wait_for(lambda count=count: sum(map(len, list(waiting[GENERAL].values()))) == count)
    assert served == ["a written", "b", "a1", "a2"]


def test_a_request_that_has_written_does_not_give_up_waiting(database, monkeypatch):
    monkeypatch.setattr(GENERAL, "wait", 0)
    with ThreadPoolExecutor(1) as threads, borrowing_as(Borrower(GENERAL, "a")), database.read():
        carried = threads.submit(read_as, database, Borrower(GENERAL, "a", lambda: False, has_written=True))
        wait_for(lambda: database._pool._borrowers_waiting)
        with pytest.raises(Overloaded):
            read_as(database, Borrower(GENERAL, "a"))
        assert database._pool._borrowers_waiting
    assert carried.result() == 1


def test_the_newest_of_three_slow_reads_gives_way_to_another_customers(postgres, monkeypatch):
    monkeypatch.setattr(pool, "_SLOW_SECONDS", 0)
    limited, has_left, reads = Limited(postgres, 20), threading.Event(), []
    with closing(Database(limited.url)) as database, ThreadPoolExecutor(3) as threads:
        try:
            for owner in "abc":
                reads.append(
                    threads.submit(read_as, database, Borrower(GENERAL, owner, has_left.is_set), endless)
                )
                wait_for(lambda: limited.connections(SLEEPING) == len(reads))
            assert read_as(database, Borrower(GENERAL, "small")) == 1
            assert isinstance(reads[2].exception(), QueryTimeout)
            assert [each.done() for each in reads] == [False, False, True]
        finally:
            has_left.set()


def test_a_group_is_not_held_to_the_share_of_the_caller_who_leads_it(database):
    look_up = GroupCommit(lambda keys: [read_as(database, shares.current.get())] * len(keys))
    with borrowing_as(Borrower(GENERAL, "a")), database.read():
        assert look_up("a key") == 1


@pytest.mark.parametrize("way", ["read", "write"])
def test_a_statement_has_a_time_limit_and_says_how_to_keep_within_it(database_url, way):
    with closing(Database(database_url, statement_timeout=0.2)) as database:
        with pytest.raises(QueryTimeout, match="Narrow it"), getattr(database, way)() as connection:
            endless(connection)
        with getattr(database, way)() as connection:
            assert connection.scalar(text("SELECT 1")) == 1


def test_a_read_ends_when_its_client_leaves_and_none_begins_after_that(database):
    has_begun = threading.Event()
    borrower = Borrower(GENERAL, "a", has_left=has_begun.is_set)
    with pytest.raises(QueryTimeout):
        read_as(database, borrower, lambda connection: has_begun.set() or endless(connection))
    with pytest.raises(Overloaded):
        read_as(database, borrower)
    assert read_as(database, None) == 1


def test_a_request_that_has_begun_to_write_is_carried_through(database):
    has_left = threading.Event()
    with borrowing_as(borrower := Borrower(GENERAL, "a", has_left.is_set)), database.write():
        has_left.set()
    assert read_as(database, borrower) == 1


def test_what_a_write_sets_does_not_reach_the_next_read_on_its_connection(postgres):
    asking = text(
        "SELECT pg_backend_pid(), current_setting('lock_timeout'), current_setting('enable_seqscan')"
    )
    with closing(Database(postgres.url(), lock_wait=2, prepared="writes")) as database:
        with database.write(short_lock_timeout=True) as connection:
            pid, *in_write = [connection.execute(asking).one() for _ in range(4)][-1]
        with database.read() as connection:
            assert connection.execute(asking).one() == (pid, "2s", "on")
            counting = text("SELECT count(*) FROM pg_prepared_statements")
            assert {connection.scalar(counting) for _ in range(4)} == {1}
    assert in_write == ["50ms", "off"]


def test_idle_connections_are_closed_but_for_one(postgres, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.2)
    limited = Limited(postgres, 20)
    with closing(Database(limited.url)) as database:
        with ExitStack() as held:
            for _ in range(8):
                held.enter_context(database.read())
            assert limited.connections() == 8
        wait_for(lambda: read_as(database, None) and limited.connections() == 1)
        wait_for(lambda: not database._pool._watched_in)
        assert limited.connections() == 1


def test_work_waits_for_the_connections_that_a_full_server_has_given_and_gets_more_later(postgres):
    limited = Limited(postgres, 2)
    with closing(Database(limited.url)) as database, ThreadPoolExecutor(20) as threads:

        def read(_):
            return read_as(database, None, lambda each: each.scalar(text("SELECT 1 FROM pg_sleep(0.01)")))

        assert list(threads.map(read, range(100))) == [1] * 100
        postgres.execute(f"ALTER ROLE {limited.role} CONNECTION LIMIT 20")
        with database.read(), database.read(), database.read():
            assert limited.connections() == 3


def test_a_read_gives_way_to_an_emit_when_the_server_allows_no_other_connection(postgres):
    limited = Limited(postgres, 1)
    with closing(Database(limited.url)) as database, ThreadPoolExecutor(1) as threads:
        reading = threads.submit(read_as, database, Borrower(GENERAL, "a", lambda: False), endless)
        wait_for(lambda: limited.connections(SLEEPING))
        with database.write() as connection:
            assert connection.scalar(text("SELECT 1")) == 1
        assert isinstance(reading.exception(), QueryTimeout)


def test_a_process_that_has_no_connection_fails_at_once_and_recovers(postgres):
    limited = Limited(postgres, 0)
    with closing(Database(limited.url)) as database, ThreadPoolExecutor(20) as threads:
        errors = [each.exception() for each in [threads.submit(read_as, database, None) for _ in range(20)]]
        assert {type(each) for each in errors} == {Unavailable}
        postgres.execute(f"ALTER ROLE {limited.role} CONNECTION LIMIT 1")
        assert read_as(database, None) == 1


@pytest.mark.slow
def test_an_installation_with_too_few_connections_loses_nothing_and_makes_room_again(
    postgres, tmp_path, sink
):
    limited, hook = Limited(postgres, 8), sink.hook()
    with Stack(limited.url, tmp_path) as stack, ThreadPoolExecutor(24) as threads:
        stack.services.close()
        customers = [stack.customer() for _ in range(12)]
        for customer in customers:
            customer.endpoint(hook)

        def use(customer):
            stack.api.post("/v1/events/batch", {"events": [customer.event()] * 4})
            return customer.emit(), customer.deliveries()

        list(threads.map(use, customers * 10))
        assert len({each.headers["webhook-id"] for each in hook.wait(600)}) == 600
        assert "database_connection_refused" in stack.web.output + stack.workers[0].output
        wait_for(lambda: use(customers[0]) and limited.connections() <= 6)
        for command in ("migrate", "status"):
            assert stack.cli(command).returncode == 0
