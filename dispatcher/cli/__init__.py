"""The `dispatcher` command.

Commands import what they need inside their bodies: `web` and `worker` must patch for gevent before
anything imports `ssl`, and `--help` stays quick.
"""

from typing import Any

import click

from dispatcher.cli import (
    emit,
    importing,
    inbox,
    keys,
    listen,
    mail,
    operations,
    outbox,
    processes,
    receive,
    staff,
)
from dispatcher.common.errors import Problem, Unavailable, outage_reason


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Unavailable as problem:
            cause = f" ({outage_reason(problem.__cause__)})" if problem.__cause__ else ""
            raise click.ClickException(f"{problem}{cause}") from None
        except Problem as problem:
            raise click.ClickException(str(problem)) from None
        except Exception as error:
            from sqlalchemy.exc import DBAPIError

            if not isinstance(error, DBAPIError):
                raise
            raise click.ClickException(f"The database refused: {outage_reason(error)}") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="webhook-dispatcher")
def main() -> None:
    """Sign, deliver, retry and explain webhooks. Settings come from the environment."""


main.add_command(receive.receive)
main.add_command(inbox.inbox)
main.add_command(processes.serve)
main.add_command(processes.demo)
main.add_command(processes.migrate)
main.add_command(processes.web)
main.add_command(processes.worker)
main.add_command(keys.keys)
main.add_command(staff.staff)
main.add_command(mail.mail)
main.add_command(emit.emit)
main.add_command(listen.listen)
main.add_command(importing.importing)
main.add_command(outbox.outbox)
main.add_command(operations.status)
main.add_command(operations.pause)
main.add_command(operations.resume)
main.add_command(operations.reencrypt)
