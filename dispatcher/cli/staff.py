import sys

import click

from dispatcher.cli.common import open_installation
from dispatcher.cli.output import json_option, show
from dispatcher.contract.fields import StaffRole
from dispatcher.operations.accounts import keys, staff, staff_links

_ROLES = click.Choice(["viewer", "support", "admin"], case_sensitive=False)
_password_option = click.option(
    "--password-stdin",
    is_flag=True,
    help="Read the password from standard input. Without this, one is made and printed.",
)


@click.group("staff")
def group() -> None:
    """Manage the accounts of the staff console, at /staff."""


@group.command()
@click.argument("email")
@click.option(
    "--role",
    type=_ROLES,
    default="support",
    show_default=True,
    help="viewer reads; support also resends and changes endpoints; admin also sees secrets and API keys.",
)
@_password_option
def add(email: str, role: StaffRole, password_stdin: bool) -> None:
    """Add an account. EMAIL is its sign-in and its name in the audit log."""
    services, actor = open_installation()
    password = _read_password() if password_stdin else staff.new_password()
    account = staff.add(services, actor, email, role, password)
    click.echo(f"Added {account.email} as {role}. Sign in at {services.settings.public_url}/staff/", err=True)
    if not password_stdin:
        _print_password(password)
    if not services.settings.staff_passwords:
        click.echo(f"Passwords are turned off here. Use `dispatcher staff link {account.email}`.", err=True)


@group.command()
@click.argument("email")
def link(email: str) -> None:
    """Print a link that signs an account in once, even while passwords are off."""
    services, actor = open_installation()
    url = staff_links.for_signing_in(services, actor, staff.address_of(services, email))
    click.echo("It works once, within 15 minutes:", err=True)
    click.echo(url)


@group.command("list")
@json_option
def list_accounts(as_json: bool) -> None:
    """List the accounts."""
    empty = "No accounts yet. Add one with `dispatcher staff add EMAIL --role admin`."
    show(
        staff.list_accounts(*open_installation()),
        ["email", "role", "signs_in_by", "created_at", "signed_in_at"],
        as_json,
        empty,
    )


@group.command("role")
@click.argument("email")
@click.argument("role", type=_ROLES)
def set_role(email: str, role: StaffRole) -> None:
    """Change an account's role. It applies to open sessions at once."""
    services, actor = open_installation()
    email = staff.address_of(services, email)
    staff.set_role(services, actor, email, role)
    click.echo(f"{email} is now {role}.")


@group.command("password")
@click.argument("email")
@_password_option
def set_password(email: str, password_stdin: bool) -> None:
    """Give an account a new password, and end its sessions."""
    services, actor = open_installation()
    email = staff.address_of(services, email)
    password = _read_password() if password_stdin else staff.new_password()
    staff.set_password(services, actor, email, password)
    click.echo(f"Changed the password of {email} and ended its sessions.", err=True)
    if not password_stdin:
        _print_password(password)


@group.command()
@click.argument("email")
def remove(email: str) -> None:
    """Remove an account, and end its sessions, invitations and poll tokens. Its API keys stay."""
    services, actor = open_installation()
    email = staff.address_of(services, email)
    staff.remove(services, actor, email)
    click.echo(f"Removed {email}.")
    if left := keys.names_by_creator(services, actor).get(f"staff:{email}"):
        click.echo(f"The API keys that they made still work: {', '.join(left)}. See `dispatcher keys list`.")


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().removeprefix("\ufeff")


def _print_password(password: str) -> None:
    click.echo("Its password, shown only now:", err=True)
    click.echo(password)
