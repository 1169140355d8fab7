"""The Lua scripts and the names of our keys, with all that we know of RQ's key layout.

Each endpoint has an RQ queue that holds a window of its due deliveries. Beside the queues, a shard has:

    webhook:fresh        endpoints with new deliveries that the relay should read from SQL, by when
    webhook:due          the same for those that merely come due, such as retries and scheduled events
    webhook:due_turn     exists for a moment after the relay has taken some of those
    webhook:swept_to     the endpoint after which the next sweep goes on
    webhook:customers    customers with queued jobs of fresh work, by when one may be claimed
    webhook:deferred     the same for work that merely came due
    webhook:ready:<id>   the same for one customer's endpoints
    webhook:catching_up  the endpoint for whose sake no deferred job is claimed for a moment
    webhook:newest       customers who may get extra jobs in a claim, by when their last job was queued
    webhook:blocked      customers who wait for a worker's slots to come free, by since when
    webhook:blocked:<id> the same for one customer's endpoints
    webhook:state:<id>   an endpoint's limits, and the concurrency that it has earned
    webhook:slots:<id>   its deliveries in flight, by when their leases end
    webhook:wakeup:<loop> what idle workers wait on, until there is something to relay or to claim
    webhook:requests:<id> how much of a customer's rate limit on requests is used, for a few seconds
    webhook:polled       a channel that names the polling endpoints which have something new

On a cluster the shard's hash tag follows each name, before any id: `webhook:state:{0nhd}<id>`.
All of it can be rebuilt from SQL.
"""

import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from redis import Redis
from redis.exceptions import NoScriptError
from rq import Queue
from rq.job import Job
from rq.worker import BaseWorker
from rq.worker_registration import REDIS_WORKER_KEYS, WORKERS_BY_QUEUE_KEY

from dispatcher.contract.inputs import MAX_EVENT_BYTES

PREFIX = "webhook-"
# Always empty. `rq info` finds workers through their queues, and ours serve every endpoint's.
WORKERS_QUEUE = f"{PREFIX}workers"

# The most jobs that a queue holds. The rest of a backlog stays in SQL, so it cannot fill Redis.
WINDOW = 50

KEYS = {
    "ALL_QUEUES": Queue.redis_queues_keys,
    "QUEUE": Queue.redis_queue_namespace_prefix + PREFIX,
    "QUEUE_NAME": PREFIX,
    "JOB_ID": PREFIX,
    "ALL_WORKERS": REDIS_WORKER_KEYS,
    "OUR_WORKERS": WORKERS_BY_QUEUE_KEY % WORKERS_QUEUE,
    "WORKER": BaseWorker.redis_worker_namespace_prefix,
    "FRESH": "webhook:fresh",
    "DUE": "webhook:due",
    "DUE_TURN": "webhook:due_turn",
    "SWEPT_TO": "webhook:swept_to",
    "CUSTOMERS": "webhook:customers",
    "DEFERRED": "webhook:deferred",
    "CATCHING_UP": "webhook:catching_up",
    "NEWEST": "webhook:newest",
    "BLOCKED": "webhook:blocked",
    "BLOCKED_OF": "webhook:blocked:",
    "READY": "webhook:ready:",
    "STATE": "webhook:state:",
    "SLOTS": "webhook:slots:",
    "RELAY_WAKEUP": "webhook:wakeup:relay",
    "CLAIM_WAKEUP": "webhook:wakeup:claim",
    "POLLED": "webhook:polled",
    "REQUESTS": "webhook:requests:",
    "REBUILT": "webhook:rebuilt",
    "LOCK": "webhook:lock:",
    "PROBE": "webhook:probe",
    # A script cannot know its keys before it runs, so it declares this one, which leads it to its shard's
    # node. The key never exists. So while the slot is moving, Redis refuses the script before it starts.
    # Otherwise the script would fail halfway, at the first key that had moved.
    "ABSENT": "webhook:absent",
}
_CONSTANTS = {
    "JOB": Job.redis_job_namespace_prefix,
    "JOB_DATA": json.dumps(["dispatcher.worker.deliver.deliver", None, ["%s"], {}]),
    "WORKERS_QUEUE": Queue.redis_queue_namespace_prefix + WORKERS_QUEUE,
    "WINDOW": WINDOW,
    "MAX_EVENT_BYTES": MAX_EVENT_BYTES,
}


def run(redis: Redis, name: str, tag: str, request: object) -> Any:
    text, digest = _source(name, tag)
    arguments = 1, KEYS["ABSENT"] + tag, msgspec.json.encode(request)
    try:
        return redis.evalsha(digest, *arguments)
    except NoScriptError:
        return redis.evalsha(redis.script_load(text), *arguments)


@cache
def _source(name: str, tag: str) -> tuple[str, str]:
    """The text has the tag in it, so that no call has to put the names together."""
    folder = files(__package__) / "lua"
    values = {"TAG": tag, **{each: key + tag for each, key in KEYS.items()}, **_CONSTANTS}
    names = "".join(f"local {each} = '{value}' " for each, value in values.items())
    text = names + (folder / "common.lua").read_text() + (folder / f"{name}.lua").read_text()
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
