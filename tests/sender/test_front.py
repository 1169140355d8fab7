"""`dispatcher web` serves emits without Flask, and must respond as the Flask app alone does."""

import json

import pytest
from werkzeug.test import Client

from dispatcher.web.app import create_app
from dispatcher.web.front import Front

EVENT = {"customer": "front", "type": "счёт.paid", "data": {"name": "請求"}}
GOOD = {**EVENT, "type": "invoice.paid"}
MESSAGE = {"eventType": "invoice.paid", "payload": {}}
SVIX = "/api/v1/app/front/msg"


@pytest.fixture
def both(stack):
    """What each of the two responds, and whether the front needed Flask for it."""
    stack.api.post("/api/v1/app?get_if_exists=true", {"name": "Front", "uid": "front"})
    app, seen = create_app(stack.services), []
    app.before_request(lambda: seen.append(True))
    app.before_request_funcs[None].reverse()

    def post(path, body, key=stack.api.key):
        headers = {"Authorization": f"Bearer {key}", "X-Request-Id": "order-7"}
        data = body if isinstance(body, bytes) else json.dumps(body)
        front = Client(Front(app)).post(path, data=data, headers=headers)
        used_flask = bool(seen)
        return front, Client(app).post(path, data=data, headers=headers), used_flask

    return post


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/events", GOOD), ("/v1/events/batch", {"events": [GOOD]}), (SVIX, MESSAGE), (f"{SVIX}/", MESSAGE)],
)
def test_an_emit_gets_the_same_response_without_flask(both, path, body):
    front, flask, used_flask = both(path, body)
    assert (front.status_code, flask.status_code, used_flask) == (202, 202, False)
    assert dict(front.headers) == dict(flask.headers)
    assert front.json.keys() == flask.json.keys()


@pytest.mark.parametrize(
    ("path", "body", "options", "status"),
    [
        ("/v1/events", GOOD, {"key": "wrong"}, 401),
        ("/v1/events", b"{", {}, 400),
        ("/v1/events", EVENT, {}, 422),
        ("/v1/events?dry=1", GOOD, {}, 422),
        ("/v1/events", b" " * (2 << 20), {}, 413),
        ("/v1/events/batch", {"events": [GOOD, {}]}, {}, 422),
        (SVIX, {"payload": {}}, {}, 422),
        (SVIX, MESSAGE, {"key": "wrong"}, 401),
        ("/api/v1/app/nobody/msg", MESSAGE, {}, 404),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_an_error_is_the_same(both, path, body, options, status):
    front, flask, _ = both(path, body, **options)
    assert (front.status_code, front.json, dict(front.headers)) == (status, flask.json, dict(flask.headers))
    assert (flask.status_code, front.headers["X-Request-Id"]) == (status, "order-7")
