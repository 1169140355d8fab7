"""The list of checks, and how they run. One that fails or hangs stops no other."""

import re
import threading
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace
from sqlalchemy.exc import DBAPIError

from dispatcher.common.errors import Problem, Unavailable, outage_reason
from dispatcher.db import failures
from dispatcher.destinations import redaction
from dispatcher.engine.services import Services
from dispatcher.operations.doctor import (
    access,
    clocks,
    connections,
    database,
    partitions,
    redis_nodes,
    vacuum,
    workers,
)
from dispatcher.operations.doctor.findings import Finding, Findings, problem, skipped

# For each check. It is longer than the mail server's timeout, whose message says more.
SECONDS = 25
_NOT_PERMITTED = "42501"
_PASSWORD = re.compile(r"://[^:/]*:(.+)@|password=([^&]+)")
_SHORTEST_MASKED = 4


class Check(NamedTuple):
    name: str
    run: Callable[[Services], Findings]
    # An earlier check. This one is skipped unless that one ran and found no problem.
    needs: str | None = None
    only_on_postgres: bool = False


CHECKS = [
    Check("database", database.responds),
    Check("database version", database.version, needs="database"),
    Check("schema", database.schema, needs="database"),
    Check("secret key", database.key, needs="schema"),
    Check("database connections", connections.within_limits, needs="database", only_on_postgres=True),
    Check("database clock", clocks.of_postgres, needs="database", only_on_postgres=True),
    Check("partitions", partitions.are_ahead, needs="schema", only_on_postgres=True),
    Check("autovacuum", vacuum.is_automatic, needs="database", only_on_postgres=True),
    Check("dead rows", vacuum.dead_rows, needs="database", only_on_postgres=True),
    Check("old transactions", vacuum.held_back, needs="database", only_on_postgres=True),
    Check("transaction ids", vacuum.transaction_ids, needs="database", only_on_postgres=True),
    Check("redis", redis_nodes.respond),
    Check("redis version", redis_nodes.on_each(redis_nodes.version)),
    Check("redis connections", redis_nodes.on_each(redis_nodes.connections)),
    Check("redis eviction", redis_nodes.on_each(redis_nodes.eviction)),
    Check("redis coverage", redis_nodes.on_each(redis_nodes.coverage)),
    Check("redis memory", redis_nodes.on_each(redis_nodes.memory)),
    Check("redis clock", redis_nodes.on_each(clocks.of_redis)),
    Check("release", workers.same_release),
    Check("workers", workers.are_running),
    Check("public url", access.public_url),
    Check("mail", access.mail),
    Check("sign-in", access.accounts, needs="schema"),
    Check("single sign-on", access.identity_provider),
]


def run(services: Services) -> Findings:
    """One after another, so that the checks take only one of a server's connections."""
    hidden = redaction.spellings(_passwords(services), _SHORTEST_MASKED)
    # For each check that did not pass, the one that is to blame.
    failed: dict[str | None, str] = {}
    for check in CHECKS:
        if check.only_on_postgres and services.database.is_sqlite:
            continue
        if check.needs in failed:
            failed[check.name] = failed[check.needs]
            found = [skipped(f"It needs the check `{failed[check.name]}` to pass.")]
        else:
            found = _within_time(services, check)
        for each in found:
            if each.status == "problem":
                failed[check.name] = check.name
            yield replace(each, check=check.name, cause=redaction.masked(each.cause, hidden))


def _within_time(services: Services, check: Check) -> list[Finding]:
    found: list[Finding] = []

    def collect() -> None:
        try:
            found.extend(check.run(services))
        except Exception as error:
            found.append(_from_error(error))

    # It is left behind if it hangs. Nothing can interrupt a look-up in DNS, or a read from a frozen database.
    thread = threading.Thread(target=collect, daemon=True)
    thread.start()
    thread.join(SECONDS)
    if thread.is_alive():
        late = f"The check did not finish within {SECONDS} seconds."
        return [*found, problem(late, "See that its server is running, and can be reached.")]
    return found


def _from_error(error: Exception) -> Finding:
    if failures.code_of(error) == _NOT_PERMITTED:
        remedy = "Look it up in your provider's console, or run this command as a role that may read it."
        return skipped("The database hides this from our role.", remedy, outage_reason(error))
    if isinstance(error, DBAPIError):
        return problem("The database refused the check.", None, outage_reason(error))
    if isinstance(error, Unavailable) and error.__cause__:
        remedy = "See that the database is running and is not overloaded, and run this command again."
        return problem("The database did not complete the check.", remedy, outage_reason(error.__cause__))
    if isinstance(error, Problem):
        return problem(str(error), None)
    # Its message may quote a secret.
    return problem(f"The check failed with {type(error).__name__}.", "Please report this as a bug.")


def _passwords(services: Services) -> list[str]:
    """A server may repeat the command that it refuses, with the password in it."""
    settings = services.settings
    urls = (settings.database_url, settings.redis_url, settings.smtp_url)
    return [unquote(found[1] or found[2]) for url in urls for found in _PASSWORD.finditer(url or "")]
