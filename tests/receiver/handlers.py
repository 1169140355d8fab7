"""Handlers that leave one row for each effect, and misbehave as the event's data tells them to."""

import os
import signal
import threading
from pathlib import Path

from sqlalchemy import text

from dispatcher.receiver import PermanentFailure, Router

router = Router()


def record(event, session):
    session.execute(text("INSERT INTO effects VALUES (:id)"), {"id": event.id})


@router.on("invoice.*")
def apply(event, session):
    record(event, session)


@router.on("refuse")
def refuse(event, session):
    raise PermanentFailure("no such customer")


@router.on("crash")
def hang_then_crash(event, session):
    record(event, session)
    if event.attempt == 1:
        threading.Event().wait()
    os.kill(os.getpid(), signal.SIGKILL)


@router.on("stop")
def stop_this_processor(event, session):
    signal.raise_signal(signal.SIGTERM)
    record(event, session)


@router.on("hang")
def hang_the_first_time(event, session):
    record(event, session)
    session.commit()
    if event.attempt == 1:
        Path(event.payload["data"]["pid_file"]).write_text(str(os.getpid()))
        threading.Event().wait()
