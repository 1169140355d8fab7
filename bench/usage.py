"""Reports over a year of usage."""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import partial
from itertools import product
from pathlib import Path

import msgspec
from sqlalchemy import text
from sqlalchemy.schema import AddConstraint, DropConstraint

from bench.figures import Figure, Row
from bench.installation import Installation
from bench.rig import Rig, chosen
from dispatcher.common import clock
from dispatcher.common.clock import day_number
from dispatcher.db.database import Database
from dispatcher.db.tables import USAGE_COUNTS, usage
from tests.pages.visitors import PASSWORD, Visitor

_DAYS, _TYPES = 365, 3


class _Cursor(msgspec.Struct):
    next_cursor: str | None


def reports(rig: Rig) -> list[Row]:
    """The slowest of five reports over a year in which 10,000 customers used three types every day.

    The sums are written straight into SQL, as the workers would have left them. Each report is read to its
    last page, and its time is the median of three.
    """
    customers = rig.scaled(10_000, 10)

    def measure(checkout: Path) -> list[Figure]:
        figures = []
        for backend in chosen(["PostgreSQL", "SQLite"]):
            own = {"DATABASE_URL": f"sqlite:///{rig.new_folder()}/usage.db"} if backend == "SQLite" else {}
            with Installation(checkout, rig, 0, **own) as site:
                _seed(site.database_url, customers)
                times = {name: _median_ms(read) for name, read in _readers(site).items()}
            for name, milliseconds in times.items():
                print(f"  {backend}, {name}: {milliseconds:.0f} ms", file=sys.stderr)
            name = f"the slowest of {len(times)} reports, a year of {customers:,} customers, {backend}"
            figures.append(Figure(name, max(times.values()), "ms", at_most=1000))
        return figures

    return rig.in_turn(measure)


def _seed(url: str, customers: int) -> None:
    """Each customer's days are alike, so every sum is a product and nothing needs adding up."""
    days = [day_number(clock.now().date() - timedelta(days=n)) for n in reversed(range(_DAYS))]
    months = [day // 100 * 100 + 1 for day in days]
    periods = [("day", day, 1) for day in days] + [
        ("month", each, months.count(each)) for each in set(months)
    ]
    weights = {f"c{n}": 1 + n % 97 for n in range(customers)}
    types = {f"invoice.kind{n}": 1 + n for n in range(_TYPES)}
    daily = dict(zip(USAGE_COUNTS, (10, 10_000, 10, 11, 10), strict=True))
    counts = ", ".join(f"weight * :days * {amount}" for amount in daily.values())
    copying = f"""
        INSERT INTO webhook_usage SELECT 'live', :interval, grouped_by, :period, customer, type, {counts}
        FROM shares ORDER BY grouped_by, customer, type"""
    shares = [
        {"by": ",".join(["customer"] * bool(customer) + ["type"] * bool(kind))}
        | {"customer": customer, "type": kind, "weight": theirs * its}
        for (customer, theirs), (kind, its) in product(
            (weights | {"": sum(weights.values())}).items(), (types | {"": sum(types.values())}).items()
        )
    ]
    with closing(Database(url)) as database:
        with database.write() as connection:
            run = connection.exec_driver_sql
            [index] = usage.indexes
            index.drop(connection)  # Building an index afterwards is several times quicker.
            if not database.is_sqlite:
                connection.execute(DropConstraint(usage.primary_key, isolate_from_table=False))
            run("CREATE TEMPORARY TABLE shares (grouped_by text, customer text, type text, weight bigint)")
            connection.execute(text("INSERT INTO shares VALUES (:by, :customer, :type, :weight)"), shares)
            for interval, period, length in periods:
                connection.execute(text(copying), {"interval": interval, "period": period, "days": length})
            if not database.is_sqlite:
                run("SET LOCAL maintenance_work_mem = '1GB'")
                connection.execute(AddConstraint(usage.primary_key, isolate_from_table=False))
            index.create(connection)
        if not database.is_sqlite:
            with database.read() as connection:
                connection.exec_driver_sql("VACUUM ANALYZE webhook_usage")
                connection.exec_driver_sql("CHECKPOINT")


def _readers(site: Installation) -> dict[str, Callable[[], object]]:
    visitor = Visitor(site)
    site.cli("staff", "add", "bench@example.com", "--password-stdin", input=PASSWORD)
    visitor.sign_in("bench@example.com")

    def every_page(query: str) -> None:
        path, cursor = f"/v1/usage?since={since}&{query}", None
        while True:
            response = site.api.request("GET", path, params={"cursor": cursor})
            response.raise_for_status()
            if not (cursor := msgspec.json.decode(response.content, type=_Cursor).next_cursor):
                return

    # Whole months, as a bill has them: this one and the eleven before.
    since = (clock.now().date().replace(day=15) - timedelta(days=335)).replace(day=1)
    queries = [
        "interval=day",
        "group_by=type",
        "interval=month&group_by=customer",
        "customer=c7&group_by=type",
    ]
    page = "/staff/usage?period=12-months"
    return {each: partial(every_page, each) for each in queries} | {page: partial(visitor.get, page)}


def _median_ms(read: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        started = time.monotonic()
        read()
        seconds.append(time.monotonic() - started)
    return sorted(seconds)[1] * 1000
