"""Webhooks over HTTP, as a kind of destination."""

from dispatcher.common import clock
from dispatcher.common.settings import Settings
from dispatcher.destinations.failures import Failure
from dispatcher.destinations.http import request, statuses
from dispatcher.destinations.http.transport import Transport
from dispatcher.destinations.interface import Message
from dispatcher.destinations.outcomes import Outcome, Response


class Http:
    def __init__(self, settings: Settings) -> None:
        self.transport = Transport(settings)

    def send(self, message: Message) -> Outcome:
        outgoing = request.build(message)
        reply = self.transport.send(outgoing)
        if isinstance(reply, Failure):
            outcome = Outcome("retry", *reply, overloaded=True)
        else:
            outcome = statuses.outcome_of(
                reply.status, reply.headers, message.retry_client_errors, clock.now()
            )
            outcome.response = Response(*reply)
        outcome.sent_headers = outgoing.logged_headers
        return outcome

    def tidy(self, idle_seconds: float) -> None:
        self.transport.idle.close_stale(idle_seconds)
