"""Routes for whoever runs the dispatcher."""

from flask import Response, jsonify
from sqlalchemy import select

from dispatcher.contract.inputs import AuditQuery
from dispatcher.core import audit
from dispatcher.core.access import Actor
from dispatcher.operations.reports import metrics
from dispatcher.store import prometheus
from dispatcher.views import AuditEntry, Page
from dispatcher.web.api.routes import authenticate, blueprint, route
from dispatcher.web.context import services


@route("GET", "/v1/audit-log")
def list_audit_log(actor: Actor, query: AuditQuery) -> Page[AuditEntry]:
    """List who did what, and when."""
    return audit.list_entries(services(), actor, query)


@blueprint.get("/healthz")
def health() -> Response:
    return jsonify(status="ok")


@blueprint.get("/readyz")
def readiness() -> Response:
    """Ready as long as the database answers: events are accepted while Redis is down."""
    with services().database.read() as connection:
        connection.execute(select(1))
    return jsonify(status="ok")


@blueprint.get("/metrics")
def prometheus_metrics() -> Response:
    return Response(metrics.render(services(), authenticate()), content_type=prometheus.CONTENT_TYPE)
