"""Opens the dumps of what released commits stored. make_dumps.py says what they hold."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

FOLDER = Path(__file__).with_name("dumps")
SOURCE_SECRET = "whsec_" + "A" * 32
# A token in an endpoint's URL, a word in a payload, and a word in a payload that was then erased.
TOKEN, WORD, ERASED_WORD = "k3XqLm9ZpR2vTy7WcB4n", "pomegranate", "tangerine"


def restore(name, database_url):
    """Fills an empty database, and returns what the release gave out while it stored that data."""
    backend = "sqlite" if database_url.startswith("sqlite") else "postgresql"
    sql = _read(f"{name}-{backend}.sql.gz")
    if backend == "sqlite":
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(sql)
    else:
        with psycopg.connect(database_url, client_encoding="utf8") as connection:
            connection.execute(sql)
    return json.loads(_read(f"{name}-{backend}.json.gz"))


def _read(file_name):
    return gzip.decompress((FOLDER / file_name).read_bytes()).decode()
