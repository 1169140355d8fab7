"""Stock RQ at its fastest: one queue, no forking, a kept-alive Session and no SQL.

RQ's own stored result is the record of the attempt. Run as a module, it enqueues the work.
"""

import base64
import hmac
import os
import sys
import time

import requests
from redis import Redis
from rq import Queue

session = requests.Session()
session.trust_env = False


def deliver(url: str, event_id: str, body: str) -> int:
    timestamp = str(int(time.time()))
    digest = hmac.digest(b"k" * 32, f"{event_id}.{timestamp}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }
    return session.post(url, body, headers=headers, timeout=15, allow_redirects=False).status_code


def enqueue(count: int, body: str, urls: list[str]) -> None:
    queue = Queue("held", connection=Redis.from_url(os.environ["REDIS_URL"]))
    function = "bench.peers.stock_rq.deliver"
    queue.enqueue_many(
        Queue.prepare_data(function, (urls[n % len(urls)], f"evt_{n}", body), description="deliver")
        for n in range(count)
    )


if __name__ == "__main__":
    enqueue(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
