"""Checks that the database responds, is of a supported version, and holds this release's tables."""

import re
from pathlib import Path

from dispatcher.common.errors import Unavailable, outage_reason
from dispatcher.db import migrate
from dispatcher.engine.services import Services
from dispatcher.operations.doctor.findings import Finding, Findings, ok, problem
from dispatcher.operations.installation import secret_key

OLDEST = {"PostgreSQL": (13,), "SQLite": (3, 38), "Redis": (6,), "Valkey": (7,)}
# An error while connecting has no code. These are the words of PostgreSQL and of PgBouncer.
_IS_FULL = re.compile("too many (clients|connections)|connection slots|no more connections")


def responds(services: Services) -> Findings:
    database, url = services.database, services.database.url
    # Connecting would create the file.
    if database.is_sqlite and "uri" not in url.query and not Path(str(url.database)).exists():
        yield problem(f"{url.database} does not exist.", "Correct DATABASE_URL, or run `dispatcher migrate`.")
    elif "@" in (url.host or ""):  # The driver's error would quote that host, which is half of the password.
        yield problem("DATABASE_URL has more than one @.", "Write each @ in the password as %40.")
    else:
        try:
            database.require_primary()
        except Unavailable as error:
            yield _unusable(error)
        else:
            yield ok("The database responds, and is not read-only.")


def _unusable(error: Unavailable) -> Finding:
    if not error.__cause__:
        return problem("The database is read-only.", "Point DATABASE_URL to the primary.")
    if _IS_FULL.search(cause := outage_reason(error.__cause__)):
        remedy = "Raise its limit, or lower DISPATCHER_DATABASE_CONNECTIONS."
        return problem("The database has no connection left.", remedy, cause)
    return problem("The database cannot be reached.", "Start the database, or correct DATABASE_URL.", cause)


def version(services: Services) -> Findings:
    with services.database.read() as connection:
        found = tuple(map(int, connection.dialect.server_version_info or ()))
    yield supported("SQLite" if services.database.is_sqlite else "PostgreSQL", found)


def supported(product: str, found: tuple[int, ...]) -> Finding:
    named, oldest = (f"{product} {'.'.join(map(str, each))}" for each in (found, OLDEST[product]))
    if found < OLDEST[product]:
        return problem(f"{named} is too old.", f"Upgrade to {oldest} or newer.")
    return ok(f"{named} is supported.")


def schema(services: Services) -> Findings:
    migrate.require_current(services.database, "sender")
    yield ok("The tables are those of this release.")


def key(services: Services) -> Findings:
    if secret_key.opens_stored_check(services):
        yield ok("DISPATCHER_SECRET_KEY opens this database's secrets.")
    else:
        yield ok("DISPATCHER_SECRET_KEY is set, and the database has no secrets yet.")
