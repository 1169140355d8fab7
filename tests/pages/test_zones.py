"""Times in the reader's zone. The browser's part is in browser/test_zones.py."""

import re
from datetime import datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import pytest

from tests.pages.visitors import listed, staff_visitor, words

pytestmark = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


def field(page, name):
    return re.search(rf'name="{name}" value="([^"]*)"', page.text)[1]


def test_times_are_shown_in_the_zone_with_utc_at_hand(stack, portal, customer, sink):
    customer.endpoint(sink.hook())
    event = customer.emit()
    delivery = customer.delivery(event, status="succeeded")
    accepted = datetime.fromisoformat(event["created_at"])
    utc, local = (
        f"{each:%Y-%m-%d %H:%M:%S}" for each in (accepted, accepted.astimezone(ZoneInfo("Asia/Kathmandu")))
    )
    portal.session.cookies["dispatcher_zone"] = "Asia/Kathmandu"
    page = portal.get(f"events/{event['id']}")
    assert f'title="{local} UTC+05:45\n{utc} UTC"' in page.text
    assert not re.search(r"\d UTC(?!\+)", words(page) + words(portal.get(f"deliveries/{delivery['id']}")))
    support = staff_visitor(stack)
    support.session.cookies["dispatcher_zone"] = "Asia/Kathmandu"
    assert f"accepted at {utc} UTC:" in support.get(f"customers/{customer.id}/events/{event['id']}").text
    assert listed(portal.get("deliveries", since=f"{local} UTC+05:45")) == [delivery["id"]]
    for unknown in ("Mars/Olympus", "../../etc/passwd", "America", "utc"):
        portal.session.cookies["dispatcher_zone"] = unknown
        assert f"Accepted {utc} UTC " in words(portal.get(f"events/{event['id']}"))


def test_a_filters_address_means_the_same_to_every_reader(portal):
    portal.session.cookies["dispatcher_zone"] = "Europe/Berlin"
    page = portal.get(
        "deliveries", since="2026-01-10T09:00", until="2026-07-10T09:00", zone="America/New_York"
    )
    assert unquote(page.url).endswith("?since=2026-01-10T09:00:00-05:00&until=2026-07-10T09:00:00-04:00")
    assert [field(page, name) for name in ("since", "zone")] == ["2026-01-10T15:00:00", "Europe/Berlin"]
    for given, shown in [
        ("2026-01-10T09:00", "2026-01-10T10:00:00"),
        ("2026-10-25T00:30Z", "2026-10-25T02:30:00"),
        ("2026-10-25T01:30Z", "2026-10-25T02:30:00+01:00"),
    ]:
        assert field(portal.get("events", since=given), "since") == shown
    for odd in ("soon", "0001-01-01T00:00", "9999-12-31T23:59Z"):
        assert portal.get("deliveries", None, until=odd, zone="Europe/Berlin").status_code in (200, 422)
