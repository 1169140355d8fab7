"""The least that a sender on Flask, PostgreSQL, Redis and `requests` does, which shows what ours could save.

It has no keys, routing, limits, RQ, guard or retries. gunicorn serves `app`, and `work` is the worker.
"""

import hmac
import os
from typing import Any, cast

import flask
import gevent
import psycopg
import redis
import requests

queue = redis.Redis.from_url(os.environ["REDIS_URL"])
database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
app = flask.Flask(__name__)


@app.post("/v1/events")
def emit() -> dict[str, int]:
    body = flask.request.get_data()
    [(event_id,)] = database.execute("INSERT INTO events (data) VALUES (%s) RETURNING id", [body])
    queue.rpush("due", event_id)
    return {"id": event_id}


def work(url: str) -> None:
    session, sent = requests.Session(), list[int]()
    session.trust_env = False

    def send(event_id: int, data: bytes) -> None:
        session.post(url, data, headers={"signature": hmac.digest(b"key", data, "sha256").hex()})
        sent.append(event_id)

    def record() -> None:
        while True:
            gevent.sleep(0.1)
            batch, sent[:] = sent[:], []
            database.execute("INSERT INTO attempts SELECT unnest(%s::bigint[])", [batch])

    gevent.spawn(record)
    while True:
        event_id = int(cast(Any, queue.blpop(["due"]))[1])
        [(data,)] = database.execute(
            "UPDATE events SET leased = true WHERE id = %s RETURNING data", [event_id]
        )
        gevent.spawn(send, event_id, data)
