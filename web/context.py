"""What every request can reach."""

from typing import cast

from flask import current_app

from dispatcher.engine.services import Services
from dispatcher.operations.accounts.keys import Keyring
from dispatcher.operations.endpoints.polling.waiting import Polls
from dispatcher.operations.events.emitting import Emitter
from dispatcher.operations.svix.applications import Directory


def services() -> Services:
    return cast(Services, current_app.extensions["dispatcher"])


def emitter() -> Emitter:
    return cast(Emitter, current_app.extensions["emitter"])


def directory() -> Directory:
    return cast(Directory, current_app.extensions["directory"])


def keyring() -> Keyring:
    return cast(Keyring, current_app.extensions["keyring"])


def polls() -> Polls:
    return cast(Polls, current_app.extensions["polls"])
