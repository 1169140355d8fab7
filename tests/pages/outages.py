"""Deliveries that went wrong, for the tests of what pages say and do about them."""

import itertools
import re

from dispatcher.common import clock
from dispatcher.db import tables
from tests.pages.visitors import Visitor, portal_link, words
from tests.support.sink import Answer
from tests.support.waiting import wait_for

# Each test that selects by cause has one of its own, since causes span customers.
CAUSES = itertools.count(460)
AN_HOUR = Answer(429, headers={"retry-after": "3600"})


def new_portal(stack):
    customer, visitor = stack.customer(), Visitor(stack)
    visitor.open(portal_link(customer))
    return customer, visitor


def failures(customer, hook, count, **options):
    endpoint = customer.endpoint(hook, **options)
    customer.emit_many(count)
    return endpoint, [each["id"] for each in customer.settle()]


def outcome(visitor, page, wanted):
    wait_for(lambda: wanted in words(visitor.again(page)).replace(" ,", ","))
    return visitor.again(page)


def recovery_of(customer, page):
    return customer.api.get(f"/v1/recoveries/{re.search(r'rec_[0-9a-f]+', page.url)[0]}")


def badges(text):
    """Each is a tone and a label."""
    return re.findall(r'class="badge (\w+)">([^<]*)<', text)


def skip_the_wait(stack, endpoint):
    """As if the time of its retries had come."""
    columns = tables.deliveries.c
    later = columns.endpoint_id == endpoint["id"], columns.next_attempt_at > clock.now()
    with stack.services.database.write() as connection:
        connection.execute(tables.deliveries.update().where(*later), {"next_attempt_at": clock.now()})
    stack.services.queues.mark_due({endpoint["id"]: endpoint["customer"]})


def shown_health(staff, customer, endpoint):
    """The labels that the API and each page give a customer's only endpoint."""
    state = customer.api.get(f"/v1/endpoints/{endpoint['id']}/stats")["health"]["state"]
    home, overview = f"customers/{customer.id}/", staff.get().text
    own = [staff.get(path).text for path in (home, f"{home}endpoints/{endpoint['id']}")]
    named = f">{customer.id}</a>"
    in_lists = [
        badges(text.partition(named)[0])[-1][1] if named in text else "Healthy"
        for text in (overview.partition("Customers in trouble")[2], staff.get("customers").text)
    ]
    return {state.replace("_", " ").capitalize(), *(badges(text)[0][1] for text in own), *in_lists}
