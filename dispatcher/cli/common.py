"""What the commands share."""

import getpass
from contextlib import closing
from typing import TYPE_CHECKING

import click

from dispatcher.common.settings import Settings

if TYPE_CHECKING:
    from dispatcher.engine.access import Actor
    from dispatcher.engine.services import Services


def load_settings() -> Settings:
    from dispatcher.common import logs

    settings = Settings.from_env()
    logs.configure(settings.log_level)
    return settings


def open_installation() -> tuple["Services", "Actor"]:
    """The installation that the environment or the data folder describes, and whoever is at the keyboard."""
    from dispatcher.common import data_folder, logs
    from dispatcher.db import migrate
    from dispatcher.engine.access import Actor
    from dispatcher.engine.services import Services

    settings = data_folder.existing(Settings.from_env())
    logs.configure("error")  # A command reports its own errors.
    services = click.get_current_context().with_resource(closing(Services(settings)))
    migrate.require_current(services.database, "sender")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        user = "unknown"
    return services, Actor(f"cli:{user}", "admin", is_unbound=True)
