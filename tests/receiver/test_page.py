import html
import re

import flask
import pytest

from tests.receiver import handlers, providers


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
    paused = press(client, client.get("/inbox/"), "Pause processing")
    assert "Processing is paused" in paused.text
    assert lite.inbox.paused_since()
    press(client, paused, "Resume processing")
    assert lite.inbox.paused_since() is None


def test_filters_survive_paging(client, lite):
    for number in range(51):
        lite.send(f"order_{number}", "order.made")
    older = press(client, client.get("/inbox/?type=order.*"), "Older")
    assert re.findall(r'<code title="(.*?)"', older.text) == ["order_0"]


def test_empty_and_faulty_views_say_what_to_do(lite):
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
