"""The real dispatcher delivering to the real receiver."""

import json
import os
import signal
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.receiver import providers
from tests.receiver.providers import SECRET
from tests.receiver.test_command import HANDLERS
from tests.support.processes import free_port, is_listening
from tests.support.waiting import wait_for


def crash(process):
    """SIGKILL for the server and the processor too, which would otherwise drain."""
    process.send(signal.SIGSTOP)
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    for pid, parent in map(str.split, listing.stdout.splitlines()):
        if int(parent) == process.popen.pid:
            os.killpg(int(pid), signal.SIGKILL)
    process.kill()


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_a_thousand_events_have_one_effect_each_through_a_rotation_and_a_crash(start_stack, serve, postgres):
    stack = start_stack(DISPATCHER_RETRY_ATTEMPTS=100, DISPATCHER_RETRY_CAP=0.5)
    settings = {
        "DATABASE_URL": postgres.create_database(),
        "PORT": free_port(),
        "DISPATCHER_LEASE": 1,
        "WEB_CONCURRENCY": 1,
    }
    first, customer = serve(*HANDLERS, **settings), stack.customer()
    endpoint = customer.endpoint(f"{first.url}/webhooks/ours", secret=SECRET)

    emitted = customer.emit_many(300)
    wait_for(first.effects)
    rotated = stack.api.post(f"/v1/endpoints/{endpoint['id']}/rotate-secret", {})["secret"]
    emitted += customer.emit_many(400)
    wait_for(lambda: len(first.entries()) > 320)
    crash(first.process)
    wait_for(lambda: not is_listening(first.port))
    assert len(first.effects()) < len(emitted)

    emitted += customer.emit_many(299)
    largest = customer.event(data="")
    largest["data"] = "x" * (1024 * 1024 - len(json.dumps(largest)))
    emitted.append(stack.api.post("/v1/events", largest))
    second = serve(*HANDLERS, **settings, DISPATCHER_SOURCE_OURS_SECRETS=rotated)
    deliveries = customer.settle()
    wait_for(lambda: not second.entries(status="pending"))

    assert [each["status"] for each in deliveries] == ["succeeded"] * 1000
    assert any(each["attempt_count"] > 1 for each in deliveries)
    assert second.effects() == sorted(event["id"] for event in emitted)


@pytest.mark.slow
def test_a_trace_runs_from_the_sender_through_the_route_to_the_handler(serve, sink):
    collector, trace_id = sink.hook(), "ab" * 16
    served = serve(*HANDLERS, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.url)
    served.post(providers.standard().with_headers({"traceparent": f"00-{trace_id}-{'cd' * 8}-01"}))
    wait_for(served.effects)
    assert served.process.stop() == 0
    exports = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    scopes = [scope for export in exports for each in export.resource_spans for scope in each.scope_spans]
    spans = {span.name: span for scope in scopes for span in scope.spans}
    route, handler = spans["receive webhook"], spans["process webhook"]
    assert route.trace_id.hex() == handler.trace_id.hex() == trace_id
    assert (route.parent_span_id.hex(), handler.parent_span_id) == ("cd" * 8, route.span_id)
    assert not any("café".encode() in request.body for request in collector.requests)
