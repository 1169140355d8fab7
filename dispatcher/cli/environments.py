import click

from dispatcher.cli.common import open_installation
from dispatcher.cli.output import json_option, show
from dispatcher.contract import documents
from dispatcher.contract.environments import LIVE, EnvironmentChange, checked_name
from dispatcher.operations.installation import environments


@click.group("environments")
def group() -> None:
    """Add, list and delete environments, such as one for test mode."""


@group.command("list")
@json_option
def list_environments(as_json: bool) -> None:
    """List the environments and their settings."""
    found = environments.list_environments(*open_installation())
    show(found, ["name", "retention_days", "alerts", "created_at"], as_json)


@group.command()
@click.argument("name")
@click.option(
    "--retention-days",
    type=float,
    metavar="DAYS",
    help="Days for which it keeps its history. By default, as many as the installation does.",
)
@click.option(
    "--alerts/--no-alerts",
    default=None,
    help="Whether its failures send e-mail and count in the alert rules. By default, only those of live do.",
)
def put(name: str, retention_days: float | None, alerts: bool | None) -> None:
    """Add an environment, or replace its settings. An option that you leave out returns to its default.

    \b
    Example:
      dispatcher environments put test --retention-days 7
    """
    change = documents.convert({"retention_days": retention_days, "alerts": alerts}, EnvironmentChange)
    services, actor = open_installation()
    saved = environments.put(services, actor, name, change)
    days = saved.retention_days or services.settings.retention_days
    alerting = "on" if saved.alerts else "off"
    click.echo(f"Saved the environment {name}. Retention in days: {days:g}. Alerts: {alerting}.")


@group.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def delete(name: str, yes: bool) -> None:
    """Erase an environment with all of its customers, events, keys and usage. You cannot delete live."""
    services, actor = open_installation(checked_name(name))
    if not yes and name != LIVE:  # Which is refused below, so there is nothing to confirm.
        question = f"Erase {name} with all of its customers, events, keys and usage? This cannot be undone."
        click.confirm(question, abort=True, err=True)
    environments.delete(services, actor, name)
    click.echo(f"Deleted the environment {name}.")
