"""An ordered endpoint's deliveries go one after another, so each round trip slows them all."""

from functools import partial

import pytest
from opentelemetry.trace import INVALID_SPAN

from dispatcher.common import ids
from dispatcher.destinations.outcomes import Outcome
from dispatcher.engine import lifecycle
from dispatcher.engine.retry_policy import Decision
from dispatcher.engine.states import Attempt
from dispatcher.worker.progress import Progress
from dispatcher.worker.recorder import Recorder
from tests.sender.test_queues import QueueHarness
from tests.support.costs import watching
from tests.support.queues import only_shard

SUCCESS = Decision("succeeded"), Outcome("succeeded")
RETRY = Decision("retry", 60), Outcome("retry", error_code="http_500", error="It failed.")


class Line(QueueHarness):
    releases = ()

    def send_next(self, result=SUCCESS):
        """A worker's steps for one delivery, with the relay only where it is needed. Returns its id."""
        claim = partial(only_shard(self.services).claim, most=50, held={}, slots=2000, lease=60)
        claims, self.releases = claim(self.releases).claims, ()
        if not claims:
            self.relay()
            claims = claim([]).claims
        if not claims:
            return None
        [lease] = lifecycle.take(self.services.database, 60, [each.delivery for each in claims])
        attempt = Attempt(ids.new("att"), lease, *result, 0)
        self.releases = [Recorder(self.services, Progress(60)).record(attempt, INVALID_SPAN, may_wait=False)]
        return lease.delivery.id


@pytest.fixture
def line(start_stack):
    made = Line(start_stack(workers=0))
    made.endpoint("a", ordered=True)
    return made


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_a_delivery_takes_three_statements_and_one_call_to_redis(line):
    """With BEGIN and COMMIT, six round trips."""
    first, *rest = line.emit("a", 21)
    assert line.send_next() == first
    with watching(line.services) as (statements, commands):
        assert [line.send_next() for _ in rest] == rest
    statements = [each for each, _ in statements if "webhook_traffic" not in each]
    assert (len(statements), commands.call_count) == (3 * len(rest), len(rest))


def test_nothing_stays_queued_behind_a_delivery_that_is_retrying(line):
    first, second, *_ = line.emit("a", 5)
    assert [line.send_next(), line.send_next(RETRY), line.send_next()] == [first, second, None]
    assert line.services.queues.redis.keys("rq:job:*") == []
