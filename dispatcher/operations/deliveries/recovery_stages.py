"""Runs a recovery a chunk at a time, so that any worker can go on with it after a restart.

It first collects the counted deliveries in `recovered`, wherever they are now. It then goes through them
oldest first, and sends each one that has still not arrived.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import BigInteger, ColumnElement, Connection, Select, and_, case, func, null, select, tuple_

from dispatcher.common import clock, ids
from dispatcher.contract.environments import LIVE, public_id
from dispatcher.db.partitions import days, locating, pruning
from dispatcher.db.records import Record
from dispatcher.db.rows import DeliveryAtEndpoint, EndpointRow
from dispatcher.db.statements import among, in_default_partition, insert_many, rarely_false, unindexed
from dispatcher.db.tables import deliveries, endpoints, events, past_states, recovered, recoveries
from dispatcher.engine import audit, lifecycle, routing, schedule, svix_notices
from dispatcher.engine.access import Actor
from dispatcher.engine.recovered import read_members
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import selections, unrouted
from dispatcher.operations.deliveries.deliveries import record_change
from dispatcher.operations.deliveries.selections import Selection, StateFilter

# Where a waiting delivery can be until it arrives. It only moves down this list, unless it is resent.
_NOT_ARRIVED: list[StateFilter] = [
    {"status": "pending"},
    {"replay": "pending"},
    {"status": "failed"},
    {"status": "skipped"},
    {"status": "cancelled"},
    {"replay": "failed"},
]
# A worker dates a success before it commits it, so a count may have seen one waiting after its time.
_COMMIT_DELAY = timedelta(seconds=2)
_SEARCHED_AT_ONCE = 5000
# The cursor of a stage that starts again after a pause.
_AGAIN = ""
_MOST_STEPS_WHILE_CALLER_WAITS = 16


class Run(Record, frozen=True):
    table = recoveries

    id: str
    environment: str | None
    endpoint_id: str | None
    customer_id: str | None
    selection: dict[str, Any]
    stage: int
    # A delivery's id, or an `unrouted.Cursor`.
    cursor: Any
    count: int
    collected: int
    done: int
    actor: str
    finished_at: datetime | None

    @property
    def chosen(self) -> Selection:
        return msgspec.convert(self.selection, Selection)

    @property
    def counted_at(self) -> datetime:
        return ids.created_at(self.id)

    @property
    def acting(self) -> Actor:
        customer = self.customer_id and public_id(self.customer_id)
        return Actor(self.actor, "admin", customer, environment=self.environment or LIVE)


class _Step(NamedTuple):
    """With a `cursor`, its stage goes on from there."""

    cursor: Any = None
    collected: int = 0
    done: int = 0
    # Endpoints, and their customers.
    woken: Mapping[str, str] = {}


_Stage = Callable[[Connection, Run], _Step]


def advance(services: Services, recovery_id: str) -> bool:
    """Does one chunk, and returns whether to call again at once. Safe from any number of workers."""
    step = _take_step(services, recovery_id, skip_locked=True)
    return step is not None and step.cursor != _AGAIN


def advance_if_small(services: Services, recovery_id: str) -> None:
    """So that a small one is done within its request. The workers take over at the first full chunk."""
    for _ in range(_MOST_STEPS_WHILE_CALLER_WAITS):
        step = _take_step(services, recovery_id, skip_locked=False)
        if step is None or step.cursor is not None:
            return


def _take_step(services: Services, recovery_id: str, *, skip_locked: bool) -> _Step | None:
    """None if nothing is left to do."""
    its = recoveries.c.id == recovery_id
    unfinished = Run.select().where(its, recoveries.c.finished_at.is_(None))

    def work(connection: Connection) -> tuple[_Step, bool]:
        if (run := Run.first(connection, unfinished.with_for_update(skip_locked=skip_locked))) is None:
            return _Step(), False
        stages = _stages(run.chosen)
        step = stages[run.stage](connection, run)
        stage = run.stage + (step.cursor is None)
        progress = {
            "stage": stage,
            "cursor": step.cursor,
            "collected": run.collected + step.collected,
            "done": run.done + step.done,
            "finished_at": None if stage < len(stages) else clock.now(),
        }
        connection.execute(recoveries.update().where(its), progress)
        if progress["finished_at"]:
            _finish(connection, replace(run, **progress))
        return step, not progress["finished_at"]

    step, has_more = services.database.transact(work)
    services.queues.mark_due(step.woken, fresh=False)
    return step if has_more else None


def _stages(selection: Selection) -> list[_Stage]:
    states = selection.states
    if selection.oldest_waiting:
        states = _NOT_ARRIVED + [each for each in states if each not in _NOT_ARRIVED]
    found: list[_Stage] = [*(partial(_collect_in, each) for each in states), _collect_resent, _apply_in_order]
    if selection.hurries:  # Only now, or the deliveries could arrive before they count as sent.
        found.append(_lift_holds)
    if selection.backfilled:
        found += [*(partial(_backfill, each) for each in selection.backfilled), _collect_backfilled]
    if selection.oldest_waiting:
        found += [partial(_collect_arrived, timedelta()), partial(_collect_arrived, _COMMIT_DELAY)]
    return [*found, _apply_to_the_rest]


def _collect_in(state: StateFilter, connection: Connection, run: Run) -> _Step:
    some = run.chosen.days_from(connection, run.acting) if state == selections.SUCCEEDED else []
    return _collect(connection, run, _members(run, state), some)


def _members(run: Run, state: StateFilter) -> Select[Any]:
    selection, as_of = run.chosen, run.counted_at
    return selections.members(run.acting, selection, state, as_of, selections.was_chosen(selection, as_of))


def _collect_resent(connection: Connection, run: Run) -> _Step:
    """Those that someone else has resent or dismissed since the count."""
    past = past_states.c
    changed = select(past.delivery_id).where(
        past.until > run.counted_at, past.delivery_id > (run.cursor or "")
    )
    if not (first := connection.scalar(changed.with_only_columns(func.min(past.delivery_id)))):
        return _Step()
    everywhere = _members(run, {})
    assert everywhere.whereclause is not None
    statement = DeliveryAtEndpoint.select().where(
        deliveries.c.id.in_(changed), unindexed(everywhere.whereclause)
    )
    some = run.chosen.days_from(connection, run.acting, ids.created_at(first))
    return _collect(connection, run, statement, some)


def _collect_backfilled(connection: Connection, run: Run) -> _Step:
    """The deliveries that someone else has made since the count, of events that had never been sent."""
    if run.collected >= run.count:
        return _Step()
    selection, filters = run.chosen, run.chosen.filters
    # A partition key tells when the event was accepted, unless it is 0.
    its = select(events.c.id).where(events.c.id == deliveries.c.event_id, in_default_partition(events))
    since, until = filters.since or clock.EPOCH, min(filters.until or run.counted_at, run.counted_at)
    key, accepted_at = func.abs(deliveries.c.partition_key, type_=BigInteger), events.c.created_at
    is_in_period = case(
        (key == 0, its.where(accepted_at >= since, accepted_at < until).scalar_subquery().is_not(None)),
        else_=(key >= clock.to_microseconds(since)) & (key < clock.to_microseconds(until)),
    )
    statement = selections.within(
        run.acting, replace(selection, tried=None), since=run.counted_at, until=None
    )
    return _collect(connection, run, statement.where(is_in_period), days.between(connection, run.counted_at))


def _collect_arrived(earlier: timedelta, connection: Connection, run: Run) -> _Step:
    """Waiting ones that have arrived by themselves.

    No index lists them, so it walks back through the customer's log, and stops when none is missing.
    """
    selection, moment, key = run.chosen, run.counted_at - earlier, deliveries.c.id
    if (missing := min(run.count - run.collected, lifecycle.CHUNK)) <= 0:
        return _Step()
    part = [key >= selection.oldest_waiting, key < (run.cursor or ids.floor("dlv", run.counted_at))]
    theirs = select(key).where(deliveries.c.customer_id == run.customer_id, *part).order_by(key.desc())
    some = selection.days_from(connection, run.acting, ids.created_at(selection.oldest_waiting or run.id))
    with pruning.within(connection, some):
        end = None if selection.ticked else connection.scalar(theirs.offset(_SEARCHED_AT_ONCE).limit(1))
    has_arrived = rarely_false(_has_arrived_since(moment) & selections.was_chosen(selection, moment))
    statement = selections.within(
        run.acting, replace(selection, tried=None, status_class=None), *part, key >= (end or ""), has_arrived
    )
    with pruning.within(connection, some):
        rows, collected = _collect_some(
            connection, run, statement.order_by(key.desc()).limit(missing), "succeeded"
        )
    is_whole = run.collected + collected >= run.count
    return _Step(None if is_whole else rows[-1].id if len(rows) == missing else end, collected)


def _collect(connection: Connection, run: Run, statement: Select[Any], in_days: list[int]) -> _Step:
    """`in_days` are those whose partitions may hold the deliveries."""
    selection, key, collected = run.chosen, deliveries.c.id, 0
    later = statement.where(key > (run.cursor or "")).order_by(key)
    # An event may be older than its delivery.
    of_events = selection.days_from(connection, run.acting) if selection.reads_events else []

    def collect_day(step: days.Step, most: int) -> list[DeliveryAtEndpoint]:
        nonlocal collected
        with pruning.within(connection, [*step.days, *of_events]):
            rows, kept = _collect_some(
                connection, run, later.where(step.has_id("dlv", key)).limit(most), "pending"
            )
        collected += kept
        return rows

    rows, end = days.first_rows(
        in_days, ids.microsecond_in(run.cursor or "") or 0, lifecycle.CHUNK, collect_day
    )
    if len(rows) == lifecycle.CHUNK:
        return _Step(rows[-1].id, collected)
    return _Step(ids.floor("dlv", clock.from_microseconds(end)) if end else None, collected)


def _collect_some(
    connection: Connection, run: Run, statement: Select[Any], outcome: str
) -> tuple[list[DeliveryAtEndpoint], int]:
    """Returns the rows that it read, and how many it kept: not those that the count left out."""
    selection, as_of = run.chosen, run.counted_at
    # Not EXISTS, which PostgreSQL may answer by reading all that has been collected, for every chunk.
    collected = select(recovered.c.is_done).where(_of(run), recovered.c.delivery_id == deliveries.c.id)
    checks: list[ColumnElement[bool]] = [collected.scalar_subquery().is_(None)]
    if not selection.dismiss:
        checks.append(~_had_stopped(as_of))
        if selection.endpoints is None and selection.ticked is None:
            # Which of its deliveries such an endpoint wanted at the count is no longer known.
            checks.append(~unindexed(endpoints.c.subscription_changed_at > as_of))
    rows = DeliveryAtEndpoint.all(connection, statement.where(rarely_false(and_(*checks))))
    unwanted = selections.unwanted(connection, selection, rows)
    if not selection.dismiss:
        unwanted |= _erased_by(connection, rows, as_of)
    kept = [row.id for row in rows if row.id not in unwanted]
    _add(connection, run, kept, outcome=outcome, is_done=False)
    return rows, len(kept)


def _add(connection: Connection, run: Run, delivery_ids: Sequence[str], **values: Any) -> None:
    rows = [{"recovery_id": run.id, "delivery_id": each, **values} for each in delivery_ids]
    insert_many(connection, recovered, rows)


def _of(run: Run) -> ColumnElement[bool]:
    return recovered.c.recovery_id == run.id


def _had_stopped(moment: datetime) -> ColumnElement[bool]:
    return endpoints.c.status.in_(["disabled", "deleted"]) & (endpoints.c.status_since <= moment)


def _erased_by(connection: Connection, rows: Sequence[DeliveryAtEndpoint], moment: datetime) -> set[str]:
    if not (erased := [row for row in rows if row.erased]):
        return set()
    later = among(events.c.id, {row.event_id for row in erased}), unindexed(events.c.erased_at > moment)
    with pruning.within(connection, (row.partition_key for row in erased)):
        since = set(connection.scalars(select(events.c.id).where(*later)))
    return {row.id for row in erased if row.event_id not in since}


def _has_arrived_since(moment: datetime) -> ColumnElement[bool]:
    columns = deliveries.c
    is_replayed = (columns.replay == "succeeded") & (columns.changed_at > moment)
    return unindexed(columns.status == "succeeded", (columns.finished_at > moment) | is_replayed)


def _apply_in_order(connection: Connection, run: Run) -> _Step:
    # By the key alone. The statistics know nothing of a new recovery, so any other test makes PostgreSQL
    # read and sort all of its rows for every chunk.
    key = recovered.c["recovery_id", "delivery_id"]
    later = select(recovered).where(tuple_(*key) > (run.id, run.cursor or "")).order_by(*key)
    rows = [row for row in connection.execute(later.limit(lifecycle.CHUNK)) if row.recovery_id == run.id]
    step, _ = _apply(connection, run, [row.delivery_id for row in rows if row.outcome == "pending"])
    return step._replace(cursor=rows[-1].delivery_id if len(rows) == lifecycle.CHUNK else None)


def _apply_to_the_rest(connection: Connection, run: Run) -> _Step:
    """Those that were collected last, or were in flight."""
    untouched = select(recovered.c.delivery_id).where(_of(run), recovered.c.outcome == "pending")
    chunk = connection.scalars(untouched.limit(lifecycle.CHUNK)).all()
    step, in_flight = _apply(connection, run, chunk)
    if len(chunk) == lifecycle.CHUNK > in_flight:
        return step._replace(cursor=chunk[-1])
    return step._replace(cursor=_AGAIN if in_flight else None)


def _apply(connection: Connection, run: Run, chunk: Sequence[str]) -> tuple[_Step, int]:
    """Sends or dismisses what it can, and notes the others' outcome. Also counts those that must wait."""
    if not chunk:
        return _Step(), 0
    with pruning.within(connection, locating.by_ids(chunk)):
        return _apply_to(connection, run, chunk)


def _apply_to(connection: Connection, run: Run, chunk: Sequence[str]) -> tuple[_Step, int]:
    selection, member = run.chosen, recovered.c.delivery_id
    theirs = DeliveryAtEndpoint.select().where(among(deliveries.c.id, chunk)).order_by(deliveries.c.id)
    rows = {row.id: row for row in DeliveryAtEndpoint.all(connection, theirs)}
    # Whether these need sending is known only once a worker's attempt has ended.
    in_flight = {
        row.id for row in rows.values() if row.lease_id and (row.lease_until or clock.EPOCH) > clock.now()
    }
    idle = [row for row in rows.values() if row.id not in in_flight]
    if selection.dismiss:
        done = lifecycle.dismiss(connection, idle, schedule.is_unchanged_since(run.counted_at))
    else:
        done = _send(connection, run, idle)
    for each in done if selection.ticked is not None else ():
        action = "delivery.dismissed" if selection.dismiss else "delivery.resent"
        record_change(connection, run.acting, action, rows[each])

    # With no outcome of its own, a member has its delivery's.
    is_under_way = deliveries.c.next_attempt_at.is_not(None) | ~schedule.is_idle()
    outcome = case((_has_arrived_since(run.counted_at), "succeeded"), (is_under_way, null()), else_="failed")
    noting = recovered.update().where(unindexed(_of(run)))
    connection.execute(noting.where(among(member, done)).values(outcome=None, is_done=True))
    connection.execute(
        noting.where(among(member, {*chunk} - {*done} - in_flight)).values(
            outcome=select(outcome).where(deliveries.c.id == member).scalar_subquery()
        )
    )
    woken = {rows[each].endpoint_id: rows[each].customer_id for each in done}
    return _Step(done=len(done), woken=woken), len(in_flight)


def _send(connection: Connection, run: Run, rows: Sequence[DeliveryAtEndpoint]) -> list[str]:
    """The conditions are tested under each row's lock, so of two people only one sends it."""
    selection, columns, as_of = run.chosen, deliveries.c, run.counted_at
    unwanted = selections.unwanted(connection, selection, rows)
    able = [
        row for row in rows if row.id not in unwanted and not schedule.why_unsendable(row.endpoint_status)
    ]
    is_unchanged = schedule.is_unchanged_since(as_of)
    # Whoever stopped it since knew more than the count did.
    is_stopped = unindexed(columns.cause.in_([schedule.CANCELLED, schedule.DISMISSED]), ~is_unchanged)
    is_needed = ~_has_arrived_since(as_of) & ~is_stopped
    starts_afresh: ColumnElement[bool] = columns.next_attempt_at.is_(None)
    if selection.ticked is not None:
        starts_afresh |= is_unchanged
    trigger = "recover" if selection.ticked is None else "resend"
    sent = lifecycle.restart(
        connection, able, trigger, run.actor, is_needed, starts_afresh, schedule.is_idle()
    )
    # One that is due, and that someone has resent or hurried before, is on its way already.
    needs_hurrying = columns.changed_at.is_(None) | (columns.next_attempt_at > clock.now())
    return sent + lifecycle.hurry(connection, able, run.actor, is_needed, needs_hurrying)


def _lift_holds(connection: Connection, run: Run) -> _Step:
    """If the server is not fixed after all, the breaker opens again after a few failures."""
    selection = run.chosen
    lifted = {"hold_reason": None, "held_until": None, "failed_probes": None, "failed_deliveries": ()}
    # A selection may come from a form, and only its `endpoints` have been checked.
    chosen = [
        each for each in selection.endpoints or () if selection.lifts is None or each in selection.lifts
    ]
    held = among(endpoints.c.id, chosen), endpoints.c.hold_reason.is_not(None)
    connection.execute(endpoints.update().where(*held).values(version=endpoints.c.version + 1, **lifted))
    owners = select(endpoints.c.id, endpoints.c.customer_id).where(among(endpoints.c.id, chosen))
    return _Step(woken=dict(connection.execute(owners).all()))


def _backfill(endpoint_id: str, connection: Connection, run: Run) -> _Step:
    """It stops if the subscription changes, since it would then send events that nobody has counted."""
    as_counted = EndpointRow.select().where(
        endpoints.c.id == endpoint_id, ~unindexed(endpoints.c.subscription_changed_at > run.counted_at)
    )
    endpoint = EndpointRow.first(connection, as_counted)
    if endpoint is None or schedule.why_unsendable(endpoint.status):
        return _Step()
    wanted = run.chosen.wanted_events(run.acting, run.counted_at)
    some = run.chosen.days_from(connection, run.acting)
    made, cursor = unrouted.send_some(connection, endpoint, wanted, some, run.cursor, run.actor)
    _add(connection, run, made, outcome=None, is_done=True)
    return _Step(cursor, len(made), len(made), {endpoint_id: endpoint.customer_id})


def _finish(connection: Connection, run: Run) -> None:
    selection = run.chosen
    if selection.ticked is None:  # Ticked deliveries have an entry each.
        _audit(connection, run)
    if selection.task and run.customer_id:
        data = {"messagesSent": run.done}
        facts = {"taskId": run.id, "task": selection.task, "status": "finished", "data": data}
        routing.store(connection, svix_notices.about_task(connection, run.customer_id, **facts))


def _audit(connection: Connection, run: Run) -> None:
    """At its end, since only then is it known how many this recovery sent, and not someone else."""
    selection, filters = run.chosen, run.chosen.filters
    owner = deliveries.c.customer_id, deliveries.c.endpoint_id
    members = recovered.join(deliveries, locating.is_delivery(recovered.c.delivery_id))
    done = select(*owner, func.count()).select_from(members).where(_of(run), recovered.c.is_done)
    counts: Counter[tuple[str | None, str | None]] = Counter()
    if is_by_endpoint := selection.endpoints is not None and not selection.dismiss:
        action = "endpoint.recovered"
        counts.update({(run.customer_id, each): 0 for each in selection.endpoints or ()})
    else:
        action = "dead_letters.dismissed" if selection.dismiss else "dead_letters.resent"
        counts[run.customer_id, filters.cause] = 0 if run.customer_id else run.done
    for customer_id, endpoint_id, number in read_members(connection, run.id, done.group_by(*owner)):
        counts[customer_id, endpoint_id if is_by_endpoint else filters.cause] += number
    facts = {
        "recovery": run.id,
        "include": selection.include,
        "types": selection.types,
        "since": filters.since,
        "until": min(filters.until or run.counted_at, run.counted_at),
    }
    for (customer_id, target), number in counts.items():
        after = {"count": number, **facts}
        audit.record(connection, run.acting, action, customer=customer_id, target=target, after=after)
