"""What every request can reach."""

from typing import cast

from flask import current_app

from dispatcher.engine.services import Services
from dispatcher.operations.accounts.keys import ApiKeyAuth
from dispatcher.operations.endpoints.polling.long_polls import Polls
from dispatcher.operations.events.emitting import Emitter
from dispatcher.operations.svix.applications import AppLookup


def services() -> Services:
    return cast(Services, current_app.extensions["dispatcher"])


def emitter() -> Emitter:
    return cast(Emitter, current_app.extensions["emitter"])


def app_lookup() -> AppLookup:
    return cast(AppLookup, current_app.extensions["app_lookup"])


def api_key_auth() -> ApiKeyAuth:
    return cast(ApiKeyAuth, current_app.extensions["api_key_auth"])


def polls() -> Polls:
    return cast(Polls, current_app.extensions["polls"])
