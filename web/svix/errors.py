"""Renders errors as Svix's SDKs read them: `{code, detail}`, or a list of invalid fields with 422."""

import re

from flask import Response, request

from dispatcher.common.errors import Problem
from dispatcher.web.api import problems
from dispatcher.web.context import call
from dispatcher.web.svix.routes import blueprint

_CODES = {
    "unauthenticated": "authentication_failed",
    "invalid_link": "authentication_failed",
    "expired_link": "authentication_failed",
    "forbidden": "insufficient access",
    "uid_taken": "conflict",
    "too_large": "payload_too_large",
    "payload_erased": "missing_payload",
    "internal_error": "server_error",
}
_FIELDS = {
    "type": "eventType",
    "data": "payload",
    "references": "tags",
    "erase_at": "payloadRetentionPeriod",
    "schema": "schemas",
    "cursor": "iterator",
}


@blueprint.errorhandler(Exception)
def render(error: Exception) -> Response:
    problem = problems.as_problem(error)
    status, detail, path = problem.status, problem.detail, _path(problem)
    if problem.code == "unknown_field":
        detail = "is not supported by this server."
    elif path == ["iterator"]:
        detail = "is not an iterator of this list. Start again without it."
    detail = f"{'.'.join(path)}: {detail}" if path else detail
    document: dict[str, object] = {"code": _CODES.get(problem.code, problem.code), "detail": detail}
    if status == 422 or problem.code == "malformed_json":
        item = {"loc": [call().place, *path], "msg": detail, "type": f"value_error.{problem.code}"}
        status, document = 422, {"detail": [item]}
    elif problem.code == "payload_erased":
        status = 400
    return problems.respond(status, document, "application/json", error)


def _path(problem: Problem) -> list[str]:
    path = re.findall(r"[^.\[\]]+", problem.field or "")
    if not path or problem.code == "unknown_field":
        return path
    if path[0] in ("oauth2", "transformation") and path[1:]:  # Each has a route of its own there.
        path = path[1:]
    first = _FIELDS.get(path[0], path[0])
    if first == "uid" and request.endpoint == "svix.create_message":
        first = "eventId"
    if call().place == "body":
        first = re.sub("_(.)", lambda found: found[1].upper(), first)
    return [first, *path[1:]]
