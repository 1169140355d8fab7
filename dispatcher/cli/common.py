"""What the commands share."""

import getpass
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dispatcher.common.errors import Invalid, NotFound
from dispatcher.common.settings import Settings

if TYPE_CHECKING:
    from dispatcher.engine.access import Actor
    from dispatcher.engine.services import Services

F = TypeVar("F", bound=Callable[..., Any])


def environment_option(
    help: str = "The environment to act in. By default, live.", *, takes_all: bool = False
) -> Callable[[F], F]:
    """Its value is None if it is left out. An empty one, as from an unset variable, must not mean `live`."""
    from dispatcher.contract.environments import ALL, checked_name

    def checked(text: str) -> str:
        try:
            return text if takes_all and text == ALL else checked_name(text)
        except Invalid as problem:
            raise click.BadParameter(problem.detail) from None

    return click.option("--environment", metavar="NAME", type=checked, help=help)


def load_settings() -> Settings:
    from dispatcher.common import logs

    settings = Settings.from_env()
    logs.configure(settings.log_level)
    return settings


def open_installation(environment: str | None = None) -> tuple["Services", "Actor"]:
    """The installation that the settings or the data folder describe, and whoever is at the keyboard."""
    from dispatcher.common import data_folder, logs
    from dispatcher.db import migrate
    from dispatcher.engine import environments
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
    actor = Actor(f"cli:{user}", "admin", in_all_environments=True)
    try:
        return services, environments.enter(
            actor, environment, lambda: environments.reachable(services, actor)
        )
    except NotFound:
        raise NotFound(
            f"There is no environment `{environment}`. See `dispatcher environments list`."
        ) from None
