"""`dispatcher web` and two workers. An emit is answered after its commit, so Redis keeps nothing on disk."""

from collections.abc import Sequence

from bench.rivals.contender import EVENT_TYPE, FIRST_RETRY, REQUEST_TIMEOUT, Contender, Event
from tests.support.stack import ADMIN_KEY


class Ours(Contender):
    name = "ours"
    has_batches = True

    def start(self) -> None:
        stack = self.enter_context(
            self.rig.stack(DISPATCHER_REQUEST_TIMEOUT=REQUEST_TIMEOUT, DISPATCHER_RETRY_BASE=FIRST_RETRY)
        )
        self.port, self.token, self.redis = stack.port, ADMIN_KEY, stack.redis
        self.database_url = stack.env["DATABASE_URL"]
        self.programs = [stack.web, *stack.workers]

    def add_endpoint(self, customer: str, url: str) -> None:
        self._call("POST", "/v1/endpoints", {"customer": customer, "url": url})

    def emit(self, event: Event) -> bytes:
        return self._request("/v1/events", _body(event))

    def emit_batch(self, events: Sequence[Event]) -> bytes:
        return self._request("/v1/events/batch", {"events": [_body(each) for each in events]})


def _body(event: Event) -> dict[str, object]:
    customer, data = event
    return {"customer": customer, "type": EVENT_TYPE, "data": data}
