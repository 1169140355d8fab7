from types import SimpleNamespace

import flask
import pytest

from dispatcher.receiver.password import Password


def answer(password, address="127.0.0.1", **request):
    with flask.Flask(__name__).test_request_context(environ_base={"REMOTE_ADDR": address}, **request):
        verdict = password.authorize()
    return True if verdict is True else (verdict.status_code, verdict.headers.get("Retry-After"))


def test_the_key_is_a_basic_password_or_a_bearer_token():
    password = Password("key")
    assert answer(password, auth=("anyone", "key")) is True
    assert answer(password, headers={"Authorization": "Bearer key"}) is True
    assert answer(Password(None), auth=("anyone", "")) == (403, None)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer kéy", "Basic !", "Basic a2V5", 'Digest a="key"'])
def test_anything_else_is_refused(header):
    assert answer(Password("key"), headers={"Authorization": header}) == (401, None)


def test_ten_wrong_guesses_shut_an_address_out_for_the_rest_of_the_minute():
    time = SimpleNamespace(now=0)
    password = Password("key", lambda: time.now)
    for _ in range(10):
        assert answer(password) == (401, None)  # A browser asks without a password first.
        assert answer(password, auth=("anyone", "guess")) == (401, None)
    time.now = 45
    assert answer(password, auth=("anyone", "key")) == (429, "15")
    assert answer(password, "127.0.0.2", auth=("anyone", "key")) is True
    time.now = 60
    assert answer(password, auth=("anyone", "key")) is True
