"""Resend, recover and the replays."""

import pytest

from tests.svix.conftest import SINCE, at_once


@pytest.mark.slow
def test_each_way_to_send_again_takes_its_own_messages(app, sink):
    hook = sink.hook(lambda request: 500 if request.json["n"] == "failed" else 200)
    sent = {"unrouted": app.send(payload={"n": "unrouted"})}
    app.endpoint(hook, uid="main")
    sent |= {name: app.send(payload={"n": name}, tags=[name]) for name in ("succeeded", "failed")}
    app.once_listed("/endpoint/main/msg", status=2)
    app.patch("/endpoint/main", {"disabled": True})
    sent["skipped"] = app.send(payload={"n": "skipped"})
    app.patch("/endpoint/main", {"disabled": False})
    assert app.get("/endpoint/main/stats") == {
        "success": 1,
        "pending": 0,
        "fail": 1,
        "sending": 0,
        "canceled": 0,
    }
    hook.answer(200)
    for way, filters, wanted in [
        ("bulk-replay", {"tag": "succeeded"}, ["succeeded"]),
        ("bulk-replay", {"statusCodeClass": 400}, []),
        ("recover", {}, ["failed"]),
        ("replay-missing", {}, ["skipped", "unrouted"]),
    ]:
        hook.requests.clear()
        task = app.post(f"/endpoint/main/{way}", SINCE | filters, expect=202)
        assert app.account.get(f"/background-task/{task['id']}")["data"] == {"messagesSent": len(wanted)}
        assert sorted(each.json["n"] for each in hook.wait(len(wanted))) == wanted
        app.native.settle()


def test_a_resend_reaches_an_endpoint_that_came_later_once(app, sink):
    message, hook = app.send(), sink.hook().hold()
    app.endpoint(hook, uid="late", filterTypes=["other"])
    app.native.change(app.get("/endpoint/late"), status="paused")
    at_once(4, lambda _: app.post(f"/msg/{message['id']}/endpoint/late/resend", expect=202))
    hook.release()
    app.native.change(app.get("/endpoint/late"), status="active")
    [delivery] = app.native.settle()
    assert (delivery["attempt_count"], hook.event_ids) == (1, [message["id"]])
