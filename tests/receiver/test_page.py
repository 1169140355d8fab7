import html
import re
import threading
from functools import partial

import flask
import pytest

from dispatcher.receiver import PermanentFailure, Router
from tests.receiver import handlers, providers
from tests.support.waiting import wait_for


def browser(harness, authorize=lambda: True):
    app = flask.Flask(__name__)
    app.secret_key = "signs the forms' tokens"
    app.register_blueprint(harness.receiver.inbox_page(authorize))
    return app.test_client()


def press(client, page, label):
    """Follows the link, or submits the form, that has this label."""
    if link := re.search(rf'href="([^"]*)">{re.escape(label)}</a>', page.text):
        return client.get(html.unescape(link[1]))
    form = re.search(rf'action="([^"]*)">\s*<input [^>]*value="([^"]*)">\s*<button[^>]*>{label}<', page.text)
    return client.post(html.unescape(form[1]), data={"csrf_token": form[2]}, follow_redirects=True)


@pytest.fixture
def client(lite):
    lite.send("done")
    lite.send("dead_1", "refuse", total=1.5)
    lite.drain(handlers.router)
    return browser(lite)


@pytest.mark.parametrize(
    ("verdict", "status"), [(False, 403), (None, 403), ("no", 403), (flask.Response(status=302), 302)]
)
def test_every_route_is_behind_the_apps_check(lite, verdict, status):
    client = browser(lite, lambda: verdict)
    for rule in client.application.url_map.iter_rules():
        if rule.endpoint.startswith("webhook_inbox."):
            for method in rule.methods:
                assert client.open(re.sub("<.*?>", "x", rule.rule), method=method).status_code == status


def test_no_form_works_without_its_token(client, lite):
    dead = lite.inbox.get("dead_1").inbox_id
    for path in ("pause", "resume", "replay?status=dead", f"events/{dead}/replay", f"events/{dead}/discard"):
        assert client.post(f"/inbox/{path}", data={"csrf_token": "forged"}).status_code == 403
    assert (lite.status("dead_1"), lite.inbox.paused_since()) == ("dead", None)


def test_a_dead_letter_is_shown_replayed_and_discarded(client, lite):
    page = press(client, client.get("/inbox/"), "refuse")
    assert "no such customer" in page.text
    assert '"total": 1.5' in html.unescape(page.text)
    assert "processed again" in press(client, page, "Replay").text
    assert lite.status("dead_1") == "pending"
    lite.drain(handlers.router)
    page = press(client, page, "Discard")
    assert "has changed" in page.text
    press(client, page, "Discard")
    assert lite.status("dead_1") == "ignored"


def test_a_bulk_replay_shows_its_count_first(client, lite):
    confirmation = press(client, client.get("/inbox/"), "Replay dead letters…")
    assert lite.status("dead_1") == "dead"
    press(client, confirmation, "Replay 1 event")
    assert (lite.status("dead_1"), lite.status("done")) == ("pending", "processed")
    everything = press(client, client.get("/inbox/?since=2020-01-01 09:30"), "Replay these…")
    assert "their effects repeat" in everything.text
    press(client, everything, "Replay 2 events")
    assert lite.status("done") == "pending"


def test_pause_and_resume(client, lite):
    paused = press(client, client.get("/inbox/"), "Pause all sources")
    assert "Processing is paused" in paused.text
    assert lite.inbox.paused_since()
    press(client, paused, "Resume processing")
    assert lite.inbox.paused_since() is None


def test_resuming_claims_no_more_than_it_did(client, lite, command):
    lite.inbox.pause("stripe")
    lite.inbox.pause()
    page = press(client, client.get("/inbox/"), "Resume processing").text
    assert ("has resumed" in page, "</a> is paused" in page) == (False, True)
    inbox = partial(command, "inbox", DATABASE_URL=lite.database_url)
    inbox("pause")
    assert "Processing has resumed, except for stripe." in inbox("resume").output
    assert "Processing of strpie was not paused." in inbox("resume", "--source", "strpie").output


def test_each_source_is_paused_without_a_filter_and_a_typo_pauses_nothing(client, lite):
    mistyped = client.get("/inbox/?source=strpie")
    assert "No source is named <code>strpie</code>" in mistyped.text
    token = re.search(r'name="csrf_token" value="([^"]*)"', mistyped.text)[1]
    for typed in ("strpie", "%20", ""):
        assert client.post(f"/inbox/pause?source={typed}", data={"csrf_token": token}).status_code == 422
    press(client, client.get("/inbox/"), "Pause stripe")
    assert (lite.inbox.paused_sources(), lite.inbox.paused_since()) == (["stripe"], None)
    lite.inbox.pause("removed")
    press(client, client.get("/inbox/"), "Resume removed")
    assert lite.inbox.paused_sources() == ["stripe"]


def test_a_processed_event_runs_again_only_after_a_warning(client, lite):
    asked = press(client, press(client, client.get("/inbox/"), "invoice.paid"), "Replay…")
    assert ("their effects repeat" in asked.text, lite.status("done")) == (True, "processed")
    press(client, asked, "Replay 1 event")
    assert lite.status("done") == "pending"


def test_filters_survive_paging(client, lite):
    for number in range(51):
        lite.send(f"order_{number}", "order.made")
    older = press(client, client.get("/inbox/?type=order.*"), "Older")
    assert re.findall(r'<code title="(.*?)"', older.text) == ["order_0"]


def test_empty_and_invalid_views_say_what_to_do(lite):
    client = browser(lite)
    for path, status, advice in [
        ("", 200, "Nothing has arrived yet"),
        ("?id=%00", 200, "Clear the filters"),
        ("?since=soon", 422, "must be a time such as"),
        ("replay", 422, "Filter the list first"),
        ("events/nothing", 404, "has no event"),
    ]:
        response = client.get(f"/inbox/{path}")
        assert (response.status_code, advice in response.text) == (status, True)


def test_senders_text_stays_text_under_a_strict_policy(client, lite):
    markup = '"><script>alert(1)</script>'
    lite.post(providers.standard(providers.event_body(markup, note=markup), markup))
    inbox_id = lite.entries()[0].inbox_id
    for path in ("", f"events/{inbox_id}", f"?type={markup}", f"replay?type={markup}"):
        page = client.get(f"/inbox/{path}")
        assert "&lt;script&gt;" in page.text
        assert "<script>" not in page.text
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_second_click_or_tab_does_not_run_a_replay_again(client, lite):
    router, page = Router(), press(client, client.get("/inbox/"), "refuse")
    router.on("*")(handlers.record)
    press(client, page, "Replay")
    lite.drain(router)
    again = press(client, page, "Replay")
    lite.drain(router)
    assert "has changed since you opened the page" in again.text
    assert lite.effects() == ["dead_1", "done"]
    assert re.search(
        r"since the last replay.*<li>\s*Processed.*<li>\s*Failed.*no such customer", again.text, re.DOTALL
    )
    assert lite.inbox.get("dead_1").last_error is None


def test_a_bulk_replay_runs_what_it_counted_once(client, lite):
    lite.send("second")
    lite.drain(handlers.router)
    asked = press(client, client.get("/inbox/?status=processed"), "Replay these…")
    for number in range(5):
        lite.send(f"later_{number}")
    lite.drain(handlers.router)
    assert "Replayed: 2." in press(client, asked, "Replay 2 events").text
    for _ in range(2):
        assert "2 events were replayed or processed since" in press(client, asked, "Replay 2 events").text
        lite.drain(handlers.router)
    assert lite.effects() == ["done", "done", *(f"later_{n}" for n in range(5)), "second", "second"]


def test_one_source_is_paused_and_the_others_go_on(harness, command):
    client = browser(harness)
    harness.post(providers.stripe())
    harness.send("other")
    paused = press(client, client.get("/inbox/?source=stripe"), "Pause stripe")
    harness.drain(handlers.router)
    assert (harness.effects(), harness.metric("source_paused", source="stripe")) == (["other"], 1)
    assert (
        "because processing is paused" in press(client, press(client, paused, "stripe"), "invoice.paid").text
    )
    inbox = partial(command, "inbox", DATABASE_URL=harness.database_url)
    inbox("pause", "--source", "standard")
    press(client, paused, "Resume stripe")
    harness.send("waits")
    harness.drain(handlers.router)
    assert harness.effects() == ["evt_1", "other"]
    assert "Check its spelling" in inbox("pause", "--source", "strpie").output
    inbox("resume", "--source", "standard")
    inbox("pause")
    inbox("resume")
    assert "is blank" in inbox("pause", "--source", " ").output
    assert (harness.inbox.paused_sources(), harness.inbox.paused_since()) == (["strpie"], None)


def test_an_empty_inbox_shows_each_sources_url_and_why_requests_were_refused(harness):
    harness.post(providers.stripe(secret=providers.OTHER_SECRET))
    harness.post(providers.stripe(), "strpie")
    client = browser(harness)
    wait_for(lambda: client.get("/inbox/").text.count("Rejected <") == 2)
    page = client.get("/inbox/").text
    assert "Nothing has arrived yet" not in page
    for wanted in (
        "http://localhost/webhooks/stripe",
        "/webhooks/shared/&lt;tenant&gt;",
        "wrong_signature",
        "strpie",
    ):
        assert wanted in page


def test_a_failure_names_the_handler_the_line_and_the_cause(lite):
    router = Router()

    @router.on("*")
    def settle_invoice(event, _session):
        try:
            event.payload["total"]
        except KeyError as error:
            raise PermanentFailure from error

    lite.send("one")
    lite.drain(router)
    line = settle_invoice.__code__.co_firstlineno
    assert lite.inbox.get("one").last_error == (
        f"PermanentFailure (in settle_invoice, {__file__}:{line + 5}: `raise PermanentFailure from error`)"
        f" Caused by KeyError: 'total' (in settle_invoice, {__file__}:{line + 3}: `event.payload[\"total\"]`)"
    )


def test_an_event_says_whether_it_runs_or_has_nobody_to_run_it(harness):
    router, client, finish = Router(), browser(harness), threading.Event()
    router.on("*")(lambda *_: finish.wait(60))
    harness.send("one")
    path = f"/inbox/events/{harness.entries()[0].inbox_id}"
    assert "no processor is running" in client.get(path).text
    with harness.processing(router):
        wait_for(lambda: "A handler is running on it now" in client.get(path).text)
        assert "Next attempt" not in client.get(path).text
        finish.set()
        wait_for(lambda: harness.status("one") == "processed")
        assert "standard" in harness.inbox.served_sources()
    assert harness.inbox.served_sources() == set()


def test_discarded_events_are_told_apart_and_left_out(client, lite):
    lite.send("unwanted", "no.handler")
    lite.drain(handlers.router)
    assert "It was discarded" in press(client, press(client, client.get("/inbox/"), "refuse"), "Discard").text
    for query, label in (("status=ignored", "Replay 1 event"), ("since=2020-01-01", "Replay 2 events")):
        press(client, client.get(f"/inbox/replay?{query}"), label)
    assert [each.event_id for each in lite.entries(status="discarded")] == ["dead_1"]
    press(client, client.get("/inbox/replay?status=discarded"), "Replay 1 event")
    assert lite.inbox.get("dead_1").state == "pending"


def test_any_id_is_found_and_a_joined_emoji_shows_as_itself(client, lite):
    family, hidden = "\U0001f469\u200d\U0001f467", "pay\u200dpal"
    sent = providers.standard(f'{{"type": "{family}", "data": "{family} {hidden}"}}'.encode(), "joined")
    lite.post(sent.with_headers({"webhook-attempt-id": "att_7", "X-Request-Id": "checkout-9"}))
    for typed in ("att_7", "checkout-9"):
        page = press(client, client.get(f"/inbox/?id={typed}"), family)
        assert f"{family} pay\\u200dpal" in page.text


def test_a_replay_that_failed_and_waits_is_not_started_afresh_by_an_old_page(client, lite):
    router, runs = Router(), []
    router.on("*")(lambda *_: runs.append(1) or 1 / 0)
    lite.rebuild(DISPATCHER_RETRY_BASE=3600)
    pages = {
        "Replay": press(client, client.get("/inbox/"), "refuse"),
        "Replay 1 event": client.get("/inbox/replay?type=refuse"),
    }
    for label in [*pages, *pages]:
        press(client, pages[label], label)
        lite.drain(router)
    assert runs == [1]


def test_a_senders_choice_of_id_does_not_hide_another_event(client, lite):
    dead = lite.inbox.get("dead_1").inbox_id
    for number, chosen in enumerate(("dead_1", dead)):
        lite.post(providers.standard(event_id=f"other_{number}").with_headers({"X-Request-Id": chosen}))
    lite.drain(handlers.router)
    lite.inbox.replay_one(lite.inbox.get("dead_1").inbox_id)
    assert [each.inbox_id for each in lite.entries(status="pending")] == [dead]
