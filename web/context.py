"""What every request can reach."""

from typing import cast

from flask import current_app

from dispatcher.operations.applications import Directory
from dispatcher.operations.emitting import Emitter
from dispatcher.operations.identity.keys import Keyring
from dispatcher.operations.polling.waiting import Polls
from dispatcher.services import Services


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
