"""What each kind of response does to a delivery."""

import time
from datetime import datetime
from email.utils import formatdate

import pytest

from tests.support.processes import free_port
from tests.support.sink import Answer, Raw
from tests.support.waiting import wait_for


def codes(delivery):
    return [attempt["status_code"] for attempt in delivery["attempts"]]


def outcomes(customer, sink, answers, **options):
    """Emits one event to an endpoint for each answer. Each endpoint accepts a second try."""
    endpoints = [customer.endpoint(sink.hook(answer, 200), **options) for answer in answers]
    event = customer.emit()
    customer.settle()
    return [customer.delivery(event, endpoint) for endpoint in endpoints]


def test_any_2xx_succeeds_whatever_happens_to_its_body(customer, sink):
    cut_short = Raw([b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nhalf"])
    bad_gzip = Answer(200, b"not gzip", {"content-encoding": "gzip"})
    hints_first = Raw([b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n"])
    found = outcomes(customer, sink, [200, 204, 299, cut_short, bad_gzip, hints_first])
    assert [codes(each) for each in found] == [[200], [204], [299], [200], [200], [202]]
    assert {(each["status"], each["attempts"][0]["error"]) for each in found} == {("succeeded", None)}
    assert found[3]["attempts"][0]["response_body"] == "half"


def test_server_errors_and_the_transient_client_errors_are_retried(customer, sink):
    statuses = [500, 502, 503, 504, 599, 408, 409, 425, 429]
    assert [codes(each) for each in outcomes(customer, sink, statuses)] == [[each, 200] for each in statuses]


def test_other_client_errors_fail_at_once(customer, sink):
    statuses = [400, 401, 403, 404, 413, 422]
    found = outcomes(customer, sink, statuses)
    assert [(each["status"], codes(each)) for each in found] == [("failed", [each]) for each in statuses]
    assert found[3]["cause"] == "http_404"
    assert found[3]["attempts"][0]["error"] == "The endpoint answered 404 Not Found."


def test_an_endpoint_can_ask_for_client_errors_to_be_retried_but_not_410(customer, sink):
    found = outcomes(customer, sink, [400, 404, 410], retry_client_errors=True)
    assert [codes(each) for each in found] == [[400, 200], [404, 200], [410]]


def test_a_redirect_is_retried_and_logged_but_never_followed(customer, sink):
    elsewhere = sink.hook()
    statuses = [301, 302, 307, 308]
    found = outcomes(customer, sink, [Answer(each, headers={"Location": elsewhere.url}) for each in statuses])
    assert [codes(each) for each in found] == [[each, 200] for each in statuses]
    assert all(f"redirected to {elsewhere.url}" in each["attempts"][0]["error"] for each in found)
    assert elsewhere.requests == []


def test_410_fails_the_delivery_and_disables_the_endpoint(customer, sink):
    endpoint = customer.endpoint(sink.hook(410))
    assert codes(customer.delivery(customer.emit(), status="failed")) == [410]
    assert customer.reread(endpoint).items() >= {"status": "disabled", "disabled_reason": "gone"}.items()


def test_network_errors_are_retried_until_the_attempts_run_out(customer, sink):
    expected = {
        "connection_refused": (f"http://127.0.0.1:{free_port()}/", "was refused"),
        "name_not_found": ("https://nowhere.test/", "nowhere.test was not found"),
        "tls_error": (sink.hook().url.replace("http:", "https:"), "TLS handshake"),
        "connection_closed": (sink.hook(Raw([])).url, "closed the connection"),
        "invalid_response": (sink.hook(Raw([b"SSH-2.0-OpenSSH\r\n"])).url, "not valid HTTP"),
    }
    endpoints = {cause: customer.endpoint(url) for cause, (url, _) in expected.items()}
    event = customer.emit()
    for cause, endpoint in endpoints.items():
        delivery = customer.delivery(event, endpoint, status="failed")
        assert (delivery["cause"], codes(delivery), delivery["next_attempt_at"]) == (cause, [None] * 4, None)
        assert expected[cause][1] in delivery["last_error"]


def test_the_waits_between_attempts_grow(customer, sink):
    hook = sink.hook(500)
    customer.endpoint(hook)
    customer.emit()
    times = [request.at for request in hook.wait(4)]
    # Only lower bounds: a busy machine may always be later.
    assert all(
        later - earlier >= 0.8 * wait
        for earlier, later, wait in zip(times, times[1:], [0.05, 0.1, 0.2], strict=False)
    )


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date"), (503, "beyond the cap")])
@pytest.mark.slow
def test_retry_after_makes_the_whole_endpoint_wait(customer, sink, status, form):
    def ask_to_wait(_):
        value = {"seconds": "2", "date": formatdate(time.time() + 3, usegmt=True), "beyond the cap": "86400"}[
            form
        ]
        return Answer(status, headers={"Retry-After": value})

    hook = sink.hook(ask_to_wait, 200)
    endpoint = customer.endpoint(hook)
    first = customer.emit()
    held_until = wait_for(lambda: customer.reread(endpoint)["held_until"])
    second = customer.emit()
    refused, *later = hook.wait(3)
    assert {request.event_id for request in later} == {first["id"], second["id"]}
    assert (
        min(request.at for request in later)
        >= datetime.fromisoformat(held_until).timestamp()
        >= refused.at + 1.9
    )


def test_a_response_is_stored_as_text_in_its_charset_and_cut_at_16_kib(customer, sink):
    answers = [
        Answer(400, "café".encode("cp1252"), {"content-type": "text/html; charset=windows-1252"}),
        Answer(400, b"a\x00b\xff", {"content-type": "text/plain; charset=nonsense"}),
        Answer(400, b"x" * 100_000),
    ]
    stored = [each["attempts"][0] for each in outcomes(customer, sink, answers)]
    assert [each["response_body"] for each in stored] == ["café", "a\ufffdb\ufffd", "x" * 16384]
    assert [each["response_truncated"] for each in stored] == [False, False, True]
