"""Compares the dispatcher's usage with what the product and the endpoints counted for themselves."""

from collections import Counter

import click

from bench.gameday.faults import Faults
from bench.gameday.traffic import PAYLOAD_BYTES, Traffic
from tests.support.stack import Stack


def judge(stack: Stack, traffic: Traffic, faults: Faults) -> list[str]:
    """Returns its failures."""
    reported: dict[tuple[str, str], Counter[str]] = {}
    for row in stack.api.every("/v1/usage", group_by="customer,type"):
        del row["period"]  # A game day may pass midnight.
        reported.setdefault((row.pop("customer"), row.pop("type")), Counter()).update(row)
    timeouts = Counter(
        each["customer"] for each in stack.logged("attempt") if each["error_code"] == "timeout"
    )
    wrong, seen, attempts = [], 0, 0
    for customer, endpoints in traffic.endpoints.items():
        theirs = {kind: counts for (whose, kind), counts in reported.items() if whose == customer}
        accepted = [(event, kind) for each in endpoints for event, kind in each.accepted.items()]
        events, deliveries = Counter(dict(accepted).values()), Counter(kind for _, kind in accepted)
        for kind in events.keys() | theirs.keys():
            # However often an event arrived, one success is recorded for each endpoint.
            expected = dict.fromkeys(("deliveries", "succeeded"), deliveries[kind])
            expected |= {"events": events[kind], "bytes": events[kind] * PAYLOAD_BYTES}
            found = {name: theirs.get(kind, Counter())[name] for name in expected}
            if found != expected:
                wrong.append(f"{customer}, {kind}: usage has {found}, and the endpoints {expected}")
        arrived = sum(each.arrivals.total() + each.late_arrivals.total() for each in endpoints)
        arrived -= sum(each.hang_ups_on_kept_connections for each in endpoints)
        counted = sum(each["attempts"] for each in theirs.values())
        # A lost worker records none of its requests, and one that timed out may not have arrived.
        unrecorded = faults.unrecorded({each.id for each in endpoints})
        if not arrived - unrecorded <= counted <= arrived + timeouts[customer]:
            wrong.append(f"{customer}: usage has {counted} attempts, and the endpoints {arrived}")
        seen, attempts = seen + arrived, attempts + counted
    figures = {
        "attempts seen by endpoints": seen,
        "attempts in usage": attempts,
        "wrong in usage": len(wrong),
    }
    for name, value in figures.items():
        click.echo(f"{name:<38}{value:>7,}")
    return wrong
