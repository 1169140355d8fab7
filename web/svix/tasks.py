"""Background tasks, which are our recoveries."""

from typing import Any

from dispatcher.common import ids
from dispatcher.contract.fields import Recoverable
from dispatcher.contract.inputs import DeliveryQuery, PageQuery
from dispatcher.engine.access import Actor
from dispatcher.operations.deliveries import recoveries
from dispatcher.operations.deliveries.recovery_stages import Run
from dispatcher.operations.deliveries.selections import Selection
from dispatcher.operations.svix.shapes.inputs import BulkReplayIn, RecoverIn
from dispatcher.operations.svix.shapes.queries import Status, TaskQuery
from dispatcher.views import Endpoint
from dispatcher.web.context import services
from dispatcher.web.svix.endpoints import ENDPOINT
from dispatcher.web.svix.lists import Shown, listed
from dispatcher.web.svix.routes import route

_REPLAYED: dict[Status | None, tuple[Recoverable, ...]] = {
    None: ("succeeded", "failed", "skipped", "pending"),
    Status.SUCCESS: ("succeeded",),
    Status.FAIL: ("failed", "skipped"),
    Status.PENDING: ("pending",),
    Status.SENDING: ("pending",),
    Status.CANCELED: ("cancelled",),
}


@route("POST", f"{ENDPOINT}/recover", status=202)
def recover(actor: Actor, endpoint: Endpoint, body: RecoverIn) -> Shown:
    wanted = Selection(
        task="endpoint.recover", include=("failed", "skipped", "pending"), tried=True, filters=_period(body)
    )
    return _start(actor, endpoint, wanted)


@route("POST", f"{ENDPOINT}/replay-missing", status=202)
def replay_missing(actor: Actor, endpoint: Endpoint, body: RecoverIn) -> Shown:
    wanted = Selection(
        task="endpoint.replay", include=("skipped", "unrouted"), tried=False, filters=_period(body)
    )
    return _start(actor, endpoint, wanted)


@route("POST", f"{ENDPOINT}/bulk-replay", status=202)
def bulk_replay(actor: Actor, endpoint: Endpoint, body: BulkReplayIn) -> Shown:
    wanted = Selection(
        task="endpoint.bulk-replay",
        include=_REPLAYED[body.status],
        tried=None if body.status is Status.CANCELED else body.status is not Status.PENDING,
        status_class=body.status_code_class,
        types=body.event_types,
        filters=_period(body, channel=body.channel, reference=body.tag),
    )
    return _start(actor, endpoint, wanted)


@route("GET", "/background-task")
def list_tasks(actor: Actor, query: TaskQuery) -> Shown:
    def if_wanted(run: Run) -> Shown | None:
        task = _shown(run)
        is_wanted = query.status in (None, task["status"]) and query.task in (None, task["task"])
        return task if is_wanted and not run.chosen.dismiss else None

    return listed(
        query,
        lambda page: recoveries.list_runs(services(), actor, PageQuery(**page)),
        lambda found: map(if_wanted, found),
    )


@route("GET", "/background-task/<task_id>")
def get_task(actor: Actor, task_id: str) -> Shown:
    return _shown(recoveries.get_run(services(), actor, task_id))


def _period(body: RecoverIn, **others: Any) -> DeliveryQuery:
    return DeliveryQuery(since=body.since, until=body.until, **others)


def _start(actor: Actor, endpoint: Endpoint, wanted: Selection) -> Shown:
    started = recoveries.recover(services(), actor, endpoint.id, wanted)
    return get_task(actor, started.id or "")


def _shown(run: Run) -> Shown:
    return {
        "id": run.id,
        "task": run.chosen.task or "endpoint.recover",
        "status": "finished" if run.finished_at else "running",
        "data": {"messagesSent": run.done},
        "updatedAt": run.finished_at or ids.created_at(run.id),
    }
