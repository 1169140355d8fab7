"""One search for any id, reference, customer or endpoint URL. Payloads are never searched."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice, zip_longest

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Text, literal_column, or_, select

from dispatcher.common import clock
from dispatcher.common.encryption import Encryptor
from dispatcher.common.pacing import paced
from dispatcher.contract import urls
from dispatcher.contract.environments import public_id
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, EventQuery
from dispatcher.contract.masking import mask_url
from dispatcher.contract.text import caseless
from dispatcher.db import windows
from dispatcher.db.paging import OLDEST
from dispatcher.db.partitions import locating, pruning
from dispatcher.db.rows import CustomerRow, DeliveryRow, EndpointRow, EventHead
from dispatcher.db.statements import among, is_beyond_ascii, starts_with, unindexed
from dispatcher.db.tables import (
    URL_START,
    URL_START_LENGTH,
    attempts,
    customers,
    deliveries,
    endpoints,
    events,
)
from dispatcher.engine import environments
from dispatcher.engine.access import Actor, visible
from dispatcher.engine.customers import retention
from dispatcher.engine.customers import view as view_customer
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints import stored_urls
from dispatcher.operations.events import lookups, verdicts
from dispatcher.operations.events.events import list_events, search_events, view_event
from dispatcher.operations.events.search_terms import SearchTerm
from dispatcher.views import Customer, Event, Verdict

MOST = 10
_URL_START = literal_column(URL_START, Text)


class Results(Struct, kw_only=True):
    """Each list but `other_events` holds the first `MOST`. Events go back to `covers_since`."""

    events: list[Event]
    # Theirs, by event.
    verdicts: dict[str, list[Verdict]]
    # The rest of those that were found by an id, such as a batch's.
    other_events: list[Event]
    references: lookups.References
    # Those references have more events.
    has_more_events: bool
    # So many customers' events have this one that only the newest were searched.
    unfinished_reference: str | None
    # Something was found by all of its name, and not by a part such as a number.
    is_exact: bool
    delivery: DeliveryRow | None
    endpoints: list[EndpointRow]
    customers: list[Customer]
    covers_since: datetime


def search(services: Services, actor: Actor, text: str) -> Results:
    typed = SearchTerm.read(text)
    terms = typed.spellings
    references, referring, unfinished = _referring_events(services, actor, typed)
    # It counts too, since retention may have been shorter in the past.
    oldest = list_events(services, actor, EventQuery(limit=1, cursor=OLDEST)).data
    with services.database.read() as connection:
        named = _named_events(connection, actor, typed)
        rows = list({row.id: row for row in named + referring}.values())
        delivery = _delivery(connection, actor, terms)
        found = _endpoints(connection, services.encryptor, actor, terms)
        owners = [] if actor.customer else _customers(connection, actor, typed)
        is_exact = (
            bool(named or references.same or delivery)
            or any(_is_whole_endpoint(each, terms) for each in found)
            or any(_is_whole_customer(each, terms) for each in owners)
        )
        return Results(
            events=[view_event(row) for row in rows[:MOST]],
            verdicts={public_id(row.id): verdicts.explain(connection, actor, row) for row in rows[:MOST]},
            other_events=[view_event(row) for row in named[MOST:]],
            references=references,
            has_more_events=len(rows) > max(MOST, len(named)),
            unfinished_reference=unfinished,
            is_exact=is_exact and not unfinished,
            delivery=delivery,
            endpoints=found,
            customers=owners,
            covers_since=max(
                [_retained_since(services, connection, actor), *(each.created_at for each in oldest)]
            ),
        )


def elsewhere(services: Services, actor: Actor, text: str) -> list[str]:
    """The other environments in which staff would find something by all of its name."""
    others = (each for each in environments.in_each(services, actor) if each != actor)
    return [there.environment for there in others if search(services, there, text).is_exact]


def _named_events(connection: Connection, actor: Actor, typed: SearchTerm) -> list[EventHead]:
    found = list(map(actor.stored_id, lookups.event_ids(connection, actor, typed)))
    with locating.around(connection, events, found):
        rows = EventHead.all(connection, EventHead.select().where(among(events.c.id, found)))
    return sorted(rows, key=lambda row: row.created_at)


def _referring_events(
    services: Services, actor: Actor, typed: SearchTerm
) -> tuple[lookups.References, list[EventHead], str | None]:
    """The references' events are interleaved, so that one with many events hides no other.

    The last is a reference whose search stopped before the end of the log.
    """
    # Our own notices refer to customers and endpoints, and would bury the ones that were asked for.
    only = [] if actor.customer else [events.c.customer_id != actor.stored_id(SYSTEM_CUSTOMER)]
    with services.database.read() as connection:
        references = lookups.references(connection, actor, typed, *only)
    of_each: list[list[EventHead]] = []
    unfinished = None
    for reference in references.all:
        wanted = search_events(actor, EventQuery(reference=reference), with_notices=not only)
        found = windows.find(services.database, wanted, EventHead, MOST + 1)
        of_each.append([row for _, row in found.rows])
        unfinished = reference if found.stopped_at else None
        if unfinished or (len(of_each) > MOST and len({row.id for rows in of_each for row in rows}) > MOST):
            break
    return references, list(filter(None, chain.from_iterable(zip_longest(*of_each)))), unfinished


def _delivery(connection: Connection, actor: Actor, terms: list[str]) -> DeliveryRow | None:
    with pruning.within(connection, locating.by_ids(terms)):
        named = [*terms, *connection.scalars(select(attempts.c.delivery_id).where(attempts.c.id.in_(terms)))]
    theirs = DeliveryRow.select().where(unindexed(visible(actor, deliveries)))
    with pruning.within(connection, locating.by_ids(named)):
        row = DeliveryRow.first(connection, theirs.where(deliveries.c.id.in_(named)))
    return row and replace(row, customer_id=public_id(row.customer_id), event_id=public_id(row.event_id))


def _endpoints(
    connection: Connection, encryptor: Encryptor, actor: Actor, terms: list[str]
) -> list[EndpointRow]:
    """By id, or by the start of the URL with or without its scheme. Deleted ones have a history too."""
    theirs = EndpointRow.select().where(visible(actor, endpoints))
    statements = [
        theirs.where(each) for each in (endpoints.c.id.in_(terms), *lookups.uids(endpoints, actor, terms))
    ]
    for url in _urls(terms):
        start = mask_url(url).removesuffix("/")
        starting = theirs.where(
            starts_with(_URL_START, start[:URL_START_LENGTH]), starts_with(endpoints.c.url, start)
        )
        if mask_url(url) != url:  # Many URLs are masked alike.
            spellings = (url, url.removesuffix("/"), f"{url}/")
            digests = [stored_urls.digest(connection, encryptor, each) for each in spellings]
            starting = starting.where(endpoints.c.url_digest.in_(digests))
        statements.append(starting.order_by(_URL_START))
    rows = (row for each in statements for row in EndpointRow.all(connection, each.limit(MOST)))
    found = {
        row.id: replace(row, url=mask_url(row.url), customer_id=public_id(row.customer_id)) for row in rows
    }
    return list(found.values())[:MOST]


def _urls(terms: list[str]) -> Iterator[str]:
    for term in terms:
        if "://" in term or "." in term or term.startswith("localhost"):
            spellings = [term] if "://" in term else [f"https://{term}", f"http://{term}"]
            yield from (urls.mask(each)[0] for each in spellings)


def _is_whole_endpoint(endpoint: EndpointRow, terms: list[str]) -> bool:
    own, *typed = (
        each.partition("://")[2].removesuffix("/") for each in (endpoint.url, *map(mask_url, _urls(terms)))
    )
    return endpoint.id in terms or endpoint.uid in terms or own in typed


def _customers(connection: Connection, actor: Actor, typed: SearchTerm) -> list[Customer]:
    """By id or by any part of an id or name. It reads the list of customers, but nothing of the log."""
    theirs, columns = CustomerRow.select().where(visible(actor, customers)).limit(MOST), customers.c
    is_named = or_(
        *(each.in_(list(map(actor.stored_id, typed.spellings))) for each in columns["id", "app_id", "uid"])
    )
    rows = CustomerRow.all(connection, theirs.where(is_named))
    if typed.bare and not rows and not typed.has_our_id:
        part = caseless(typed.bare)
        containing = (each.icontains(part, autoescape=True) for each in columns["id", "name"])
        # The databases may fold only ASCII letters, so names with others are compared here.
        candidates = select(*columns["id", "name"]).where(
            visible(actor, customers), or_(*containing, is_beyond_ascii(connection, columns.name))
        )
        with connection.execute(candidates) as read:
            found = (
                row.id
                for row in paced(read)
                if part in public_id(row.id).lower() or part in caseless(row.name or "")
            )
            first = list(islice(found, MOST))
        rows = CustomerRow.all(connection, theirs.where(among(columns.id, first)))
    return list(map(view_customer, rows))


def _is_whole_customer(customer: Customer, terms: list[str]) -> bool:
    names = filter(None, (customer.id, customer.app_id, customer.uid, customer.name))
    return not set(map(caseless, names)).isdisjoint(map(caseless, terms))


def _retained_since(services: Services, connection: Connection, actor: Actor) -> datetime:
    theirs = CustomerRow.first(
        connection, CustomerRow.select().where(customers.c.id == (actor.stored_customer() or ""))
    )
    environment = environments.read_all(connection).get(actor.environment)
    return clock.after(-retention(services.settings, theirs, environment).history * 86400)
