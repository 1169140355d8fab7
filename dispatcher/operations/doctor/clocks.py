"""Checks this machine's clock against the servers'. Leases, retries and signatures all depend on it."""

from collections.abc import Callable
from datetime import datetime

from sqlalchemy import func, select

from dispatcher.common import clock
from dispatcher.engine.services import Services
from dispatcher.operations.doctor.findings import Finding, Findings, ok, problem, warning
from dispatcher.queues.inspection import Node

_WARN_SECONDS = 2
# Half of the default lease. Past it, a worker may take over deliveries that another is still sending.
_PROBLEM_SECONDS = 10


def of_postgres(services: Services) -> Findings:
    with services.database.read() as connection:
        yield _compare("PostgreSQL", lambda: connection.execute(select(func.clock_timestamp())).scalar_one())


def of_redis(node: Node) -> Finding:
    return _compare("Redis", node.time)


def _compare(server: str, ask: Callable[[], datetime]) -> Finding:
    """Any time between the question and the response is right, so a slow network shows no difference."""
    before, theirs, after = clock.now(), ask(), clock.now()
    ahead = (min(max(theirs, before), after) - theirs).total_seconds()
    if abs(ahead) <= _WARN_SECONDS:
        return ok(f"This machine's clock is within {_WARN_SECONDS} seconds of {server}'s.")
    direction = "ahead of" if ahead > 0 else "behind"
    return (problem if abs(ahead) > _PROBLEM_SECONDS else warning)(
        f"This machine's clock is {abs(ahead):,.0f} seconds {direction} {server}'s.",
        "Keep the clocks of both machines in time with NTP.",
    )
