"""Routes for whoever runs the dispatcher."""

from flask import Response, jsonify, request

from dispatcher.contract.inputs import AuditQuery
from dispatcher.db.metrics import CONTENT_TYPE
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.operations.installation import challenges
from dispatcher.operations.reports import backlogs, metrics
from dispatcher.views import AuditEntry, Cleanups, Page
from dispatcher.web.api.routes import authenticate, blueprint, route
from dispatcher.web.context import services, shared


@route("GET", "/v1/audit-log")
def list_audit_log(actor: Actor, query: AuditQuery) -> Page[AuditEntry]:
    """List who did what, and when."""
    return audit.list_entries(services(), actor, query)


@route("GET", "/v1/cleanups")
def list_cleanups(actor: Actor) -> Cleanups:
    """List the work that remains after disabling or deleting an endpoint, or erasing a customer."""
    return Cleanups(backlogs.list_cleanups(services(), actor))


@blueprint.get("/healthz")
def health() -> Response:
    """`dispatcher doctor` sends a challenge, to see that the public URL leads here."""
    return jsonify(status="ok", **challenges.respond(services(), request.args.get("challenge", "")))


@blueprint.get("/readyz")
def readiness() -> Response:
    """Redis is not asked: events are accepted while it is down."""
    shared().require_ready()
    return jsonify(status="ok")


@blueprint.get("/metrics")
def prometheus_metrics() -> Response:
    return Response(metrics.render(services(), authenticate()), content_type=CONTENT_TYPE)
