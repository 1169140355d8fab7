"""What every request can reach."""

from typing import cast

from flask import current_app

from dispatcher.services import Services


def services() -> Services:
    return cast(Services, current_app.extensions["dispatcher"])
