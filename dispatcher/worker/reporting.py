"""An attempt's one log line, its span, and its share of the metrics and charts."""

from opentelemetry.trace import Span, StatusCode

from dispatcher.common import ids, logs
from dispatcher.common.logs import log
from dispatcher.contract.environments import environment_of, public_id
from dispatcher.engine import traffic
from dispatcher.engine.services import Services, metric_labels
from dispatcher.engine.states import Attempt


def report(services: Services, attempt: Attempt, delivery_status: str, span: Span) -> None:
    delivery, outcome, started = attempt.lease.delivery, attempt.outcome, ids.created_at(attempt.id)
    environment = environment_of(delivery.customer_id)
    labels = metric_labels(environment)
    fields: dict[str, str | int | None] = {
        **labels,
        "attempt_id": attempt.id,
        "delivery_id": delivery.id,
        "event_id": public_id(delivery.event_id),
        "endpoint_id": delivery.endpoint_id,
        "customer": public_id(delivery.customer_id),
        "correlation_id": delivery.correlation_id,
        "type": delivery.type,
        "trigger": delivery.trigger,
        "number": delivery.attempt_count + 1,
        "status_code": outcome.response.status_code,
        "error_code": outcome.error_code,
        "duration_ms": attempt.duration_ms,
        "delivery_status": delivery_status,
    }
    log.info("attempt", **fields)
    if span.is_recording():
        span.set_attributes({f"webhook.{name}": value for name, value in fields.items() if value is not None})
        span.set_status(StatusCode.OK if outcome.is_success else StatusCode.ERROR)

    services.metrics.count("dispatcher_attempts", outcome=attempt.decision.result, **labels)
    services.metrics.observe("dispatcher_attempt_duration_seconds", attempt.duration_ms / 1000, **labels)
    if delivery.trigger == "first":
        delay = started - max(delivery.accepted_at, delivery.deliver_at or delivery.accepted_at)
        services.metrics.observe("dispatcher_first_attempt_delay_seconds", delay.total_seconds(), **labels)
    if outcome.result != "cancelled":
        traffic.count(
            services, environment, delivery.endpoint_id, started, outcome.is_success, attempt.duration_ms
        )


def report_fault(services: Services, delivery_id: str, error: Exception) -> None:
    log.error("delivery_fault", delivery_id=delivery_id, **logs.error_fields(error))
    services.metrics.count("dispatcher_faults")
