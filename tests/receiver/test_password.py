from contextlib import closing
from datetime import timedelta
from unittest import mock

import flask
import pytest
from sqlalchemy import func, select

from dispatcher.common import clock, ids
from dispatcher.common.errors import Unavailable
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.receiver.password import Password
from dispatcher.receiver.tables import sign_in_tries


@pytest.fixture
def database(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/inbox.db")) as opened:
        migrate.upgrade(opened, "receiver")
        yield opened


def response_of(password, address="127.0.0.1", **request):
    with flask.Flask(__name__).test_request_context(environ_base={"REMOTE_ADDR": address}, **request):
        decision = password.authorize()
    return True if decision is True else (decision.status_code, decision.headers.get("Retry-After"))


def test_the_key_is_a_basic_password_or_a_bearer_token(database):
    password = Password("key", database)
    assert response_of(password, auth=("anyone", "key")) is True
    assert response_of(password, headers={"Authorization": "Bearer key"}) is True
    assert response_of(Password(None, database), auth=("anyone", "")) == (403, None)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer kéy", "Basic !", "Basic a2V5", 'Digest a="key"'])
def test_anything_else_is_refused(database, header):
    assert response_of(Password("key", database), headers={"Authorization": header}) == (401, None)


def test_ten_wrong_guesses_shut_an_address_out_of_every_process_for_a_minute(database, monkeypatch):
    for _ in range(10):
        password = Password("key", database)
        assert response_of(password) == (401, None)  # A browser asks without a password first.
        assert response_of(password, auth=("anyone", "guess")) == (401, None)
    with database.read() as connection:
        first = ids.created_at(connection.scalar(select(func.min(sign_in_tries.c.id))))
    monkeypatch.setattr(clock, "now", lambda: first + timedelta(seconds=45))
    assert response_of(password, auth=("anyone", "key")) == (429, "15")
    assert response_of(password, "127.0.0.2", auth=("anyone", "key")) is True
    monkeypatch.setattr(clock, "now", lambda: first + timedelta(seconds=60))
    assert response_of(password, auth=("anyone", "key")) is True


def test_guessing_stays_slow_while_the_database_takes_no_writes(database):
    password = Password("key", database)
    with mock.patch.object(database, "write", side_effect=Unavailable("full")):
        with pytest.raises(Unavailable):
            response_of(password, auth=("anyone", "guess"))
        assert response_of(password, auth=("anyone", "key"))[0] == 429
        assert response_of(password, "127.0.0.2", auth=("anyone", "key")) is True
