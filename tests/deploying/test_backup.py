"""Runs the manual's own commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from standardwebhooks import Webhook

from bench import seed
from dispatcher.common import clock
from dispatcher.db.partitions.layout import DAY
from tests.manual.reader import blocks
from tests.support.api import Customer
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def follow(stack_env, folder, *commands):
    """The manual's blocks that hold these words, as one script."""
    found = [code for _, code in blocks("guides/back-up-and-restore.md", "sh")]
    script = "".join(next(code for code in found if each in code) for each in commands)
    # The tools must be the server's own version.
    paths = [Path(sys.executable).parent, Path(shutil.which("initdb")).resolve().parent, os.environ["PATH"]]
    env = stack_env | {"PATH": ":".join(map(str, paths))}
    ran = subprocess.run(["bash", "-ec", script], env=env, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


class Waiting:
    """An event that no worker has sent yet."""

    def __init__(self, stack, sink):
        self.customer, self.hook = stack.customer(), sink.hook()
        self.secret = self.customer.endpoint(self.hook)["secret"]
        self.event = self.customer.emit()

    def check_that_it_arrives(self, restored):
        customer = Customer(restored.api)
        customer.id = self.customer.id
        later = customer.emit()
        customer.settle()
        sent = [Webhook(self.secret).verify(each.body, each.headers)["id"] for each in self.hook.requests]
        assert sorted(sent) == [self.event["id"], later["id"]]


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        found = connection.execute(statement)
        return found.fetchall() if found.description else None


@pytest.mark.parametrize(
    ("schema", "scheme", "query"),
    [
        ("public", "postgres", ""),
        ("Hooks", "postgresql+psycopg", "?sslmode=disable&schema=Hooks&application_name=ours"),
        ("hooks", "postgres", "?options=-csearch_path%3Dhooks"),
    ],
)
def test_postgres_is_backed_up_restored_and_delivers(postgres, sink, tmp_path, schema, scheme, query):
    old, new = postgres.create_database(), postgres.create_database()
    execute(old, f'CREATE SCHEMA IF NOT EXISTS "{schema}"')
    for table in ("orders", "webhook_outbox"):  # The product's.
        execute(old, f'CREATE TABLE "{schema}".{table} (id serial)')
    old_url, new_url = (each.replace("postgres", scheme, 1) + query for each in (old, new))
    with Stack(old_url, tmp_path, workers=0) as stack:
        now = clock.to_microseconds(clock.now())
        days = 93 if schema == "public" else 0  # The default retention's, which one transaction must restore.
        seed.add_days(stack.services.database, now - days * DAY, now)
        waiting = Waiting(stack, sink)
        follow(stack.env, tmp_path, "url=", "pg_dump")

    follow(stack.env | {"DATABASE_URL": new_url}, tmp_path, "url=", "pg_restore")
    listing = f"SELECT relname FROM pg_class WHERE relnamespace = '\"{schema}\"'::regnamespace"
    left_out = set(execute(old, listing)) - set(execute(new, listing))
    assert {name.removesuffix("_id_seq") for [name] in left_out} == {"orders", "webhook_outbox"}
    with Stack(new_url, tmp_path) as restored:
        waiting.check_that_it_arrives(restored)


def test_sqlite_is_backed_up_restored_and_delivers(sink, tmp_path):
    data = tmp_path / "dispatcher-data"
    data.mkdir()
    with Stack(f"sqlite:///{data}/dispatcher.db", tmp_path, workers=0) as stack:
        (data / "secret-key").write_text(stack.env["DISPATCHER_SECRET_KEY"])
        waiting = Waiting(stack, sink)
        follow(stack.env, tmp_path, "sqlite3")

    shutil.rmtree(data)
    (tmp_path / "backup").rename(data)
    key = (data / "secret-key").read_text()
    with Stack(f"sqlite:///{data}/dispatcher.db", tmp_path, DISPATCHER_SECRET_KEY=key) as restored:
        waiting.check_that_it_arrives(restored)
