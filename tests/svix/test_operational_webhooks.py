import pytest

from tests.support.waiting import wait_for
from tests.svix.conftest import SINCE, App


@pytest.mark.slow
def test_operational_webhooks_have_svixs_shapes_and_leave_our_own_notices_alone(start_stack, sink):
    stack = start_stack(DISPATCHER_RETRY_ATTEMPTS=5, DISPATCHER_RETRY_FACTOR=1)
    app, theirs, ours = App(stack), sink.hook(), sink.hook()
    stack.api.post("/v1/endpoints", {"customer": "_system", "url": ours.url})
    listener = app.account.post("/operational-webhook/endpoint", {"url": theirs.url})
    app.account.call(
        "PUT", f"/operational-webhook/endpoint/{listener['id']}", {"url": theirs.url, "description": "Ops"}
    )
    assert len(app.account.get("/operational-webhook/endpoint")["data"]) == 1

    def notice(kind):
        return wait_for(lambda: [each.json["data"] for each in theirs.requests if each.json["type"] == kind])[
            0
        ]

    hook = sink.hook(500, 500, 500, 500, 200, 410)
    names = {
        "appId": app.id,
        "appUid": app.uid,
        "endpointId": app.endpoint(hook, uid="main")["id"],
        "endpointUid": "main",
    }
    assert notice("endpoint.created") == names
    message = app.send(eventId="one")
    failing = notice("message.attempt.failing")
    assert (failing["msgId"], failing["msgEventId"], failing["lastAttempt"]["responseStatusCode"]) == (
        message["id"],
        "one",
        500,
    )
    assert notice("message.attempt.recovered")["lastAttempt"]["responseStatusCode"] == 200
    app.send(eventId="two")
    assert notice("message.attempt.exhausted")["msgEventId"] == "two"
    assert notice("endpoint.disabled").keys() == {*names, "failSince", "trigger"}
    app.patch("/endpoint/main", {"disabled": False})
    hook.answer(200)
    assert app.post("/endpoint/main/recover", SINCE)["id"] == notice("background_task.finished")["taskId"]
    app.delete("/endpoint/main")
    assert notice("endpoint.updated") == notice("endpoint.enabled") == notice("endpoint.deleted") == names
    assert all("appId" in each.json["data"] or "taskId" in each.json["data"] for each in theirs.requests)
    assert {each.json["type"] for each in ours.wait(2)} == {"endpoint.disabled", "delivery.failed"}
    assert all("customer" in each.json["data"] for each in ours.requests)
