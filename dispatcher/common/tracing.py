"""OpenTelemetry spans that cross our queues by way of a stored W3C `traceparent`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from dispatcher.common import ids

_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("dispatcher")
_REQUEST_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)


def configure(service: str) -> None:
    """Exports over OTLP/HTTP if the standard variables ask for it. Call it after any fork."""
    wanted = os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not wanted or os.getenv("OTEL_TRACES_EXPORTER") == "none":
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: service}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def span(name: str, kind: SpanKind, parent: str | None = None) -> Iterator[Span]:
    """A span under the traceparent `parent`, or under the current span without one."""
    # Without an exporter, this spares `bench emit` the cost of OpenTelemetry's API.
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield trace.INVALID_SPAN
        return
    context = _propagator.extract({"traceparent": parent}) if parent else None
    # An exception's message may quote a payload, so it stays out of the span.
    with _tracer.start_as_current_span(
        name, context, kind, record_exception=False, set_status_on_exception=False
    ) as started:
        yield started


def traceparent() -> str | None:
    """The current span, in the form that is stored with an event."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent")


def correlation_id(given: str) -> str:
    """The caller's `X-Request-Id` if it is safe to log and store, or a new one."""
    return given if _REQUEST_ID.fullmatch(given) else ids.short("req")
