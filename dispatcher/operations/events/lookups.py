"""Finds what is stored under the text that someone typed, for search and for every list's filters."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from sqlalchemy import ColumnElement, Connection, Table, Text, literal_column, select

from dispatcher.common.errors import Invalid
from dispatcher.contract.fields import Id, Line, TypePatterns
from dispatcher.contract.inputs import DeliveryQuery, EventQuery
from dispatcher.db.rows import UID_KEY, has_uid
from dispatcher.db.statements import among, distinct_values, each_of, starts_with, unindexed
from dispatcher.db.tables import REFERENCE_KEY, event_references, events
from dispatcher.engine import batches
from dispatcher.engine.access import Actor, visible
from dispatcher.engine.services import Services
from dispatcher.operations.events.search_terms import Numbered, SearchTerm, folded, key_start

# Of the events with one name, of the references with one number, and of the types that patterns stand for.
MOST_MATCHES = 1000
# A confirmation's form carries them.
_MOST_REFERENCES = 100
_FEW_EVENTS = 250
# Of a customer, which are read if too many references of all customers share a number.
_NEWEST_EVENTS = 5000
_REFERENCE_KEY = literal_column(REFERENCE_KEY, Text)


class Matches(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a list's typed filters stand for. None is no filter, and an empty list matches nothing."""

    events: Annotated[list[Id], Meta(max_length=MOST_MATCHES)] | None = None
    references: Annotated[list[Line], Meta(max_length=_MOST_REFERENCES)] | None = None
    types: TypePatterns | None = None

    def or_exactly(self, query: DeliveryQuery | EventQuery) -> "Matches":
        """If nothing was typed, the API's filters, which take no other spelling."""
        given = getattr(query, "event", None), query.reference, query.type
        return Matches(*([each] if each else None for each in given)) if self == NOTHING_TYPED else self

    def of_event(self, event_id: ColumnElement[str]) -> list[ColumnElement[bool]]:
        """Each is narrow enough for a query to start from."""
        conditions = [] if self.events is None else [among(event_id, self.events)]
        if self.references is not None:
            referring = event_references.c.reference.in_(self.references)
            conditions.append(event_id.in_(select(event_references.c.event_id).where(referring)))
        return conditions


NOTHING_TYPED = Matches()


class References(NamedTuple):
    """As they are stored."""

    # These differ from what was typed only in case and separators.
    same: list[str]
    # These have its number.
    close: list[str]
    # So many have that number that some were not looked at.
    is_cut: bool = False
    # The close ones have only the number in common with it, as `order-42` has with `Refund 42`.
    is_guess: bool = False

    @property
    def all(self) -> list[str]:
        return self.same + self.close

    @property
    def for_filter(self) -> list[str]:
        """The narrowest reading, since Recover sends what a filter selects."""
        return self.same if self.same or self.is_guess else self.close

    @property
    def fit_a_filter(self) -> bool:
        """An empty list would claim that there is none."""
        return len(self.for_filter) <= _MOST_REFERENCES if self.for_filter else not self.is_cut


class Resolved(NamedTuple):
    matches: Matches = NOTHING_TYPED
    # All that the reference may mean, for a page to say which it shows.
    references: References = References([], [])


def resolve(
    services: Services, actor: Actor, event: str = "", reference: str = "", types: list[str] | None = None
) -> Resolved:
    with services.database.read() as connection:
        meant = References([], [])
        if reference:
            meant = references(connection, actor, SearchTerm.read(reference, "reference"))
        if not meant.fit_a_filter:
            raise Invalid(
                "has a number that too many references share. Type the whole of one.", field="reference"
            )
        named = event_ids(connection, actor, SearchTerm.read(event, "event")) if event else None
        if named and len(named) > MOST_MATCHES:
            raise Invalid(f"names more than {MOST_MATCHES:,} events. Choose a customer first.", field="event")
        types = _stored_types(connection, types) if types else None
        if named is None and types and not any("*" in each for each in types):
            named = _events_if_few(connection, types)
    return Resolved(Matches(named, meant.for_filter if reference else None, types), meant)


def event_ids(connection: Connection, actor: Actor, typed: SearchTerm) -> list[str]:
    """By id, short id, idempotency key or uid, or by the id of a batch that they went in."""
    names = typed.spellings
    lookups = [*(each.in_(names) for each in events.c["id", "idempotency_key"]), *uids(events, actor, names)]
    if typed.short_id:
        lookups.append(starts_with(events.c.id, typed.short_id))
    if typed.has_our_id:
        lookups.append(among(events.c.id, batches.events_in(connection, names)))
    theirs = select(events.c.id).where(unindexed(visible(actor, events))).limit(MOST_MATCHES + 1)
    return sorted({found for each in lookups for found in connection.scalars(theirs.where(each))})


def uids(table: Table, actor: Actor, names: list[str]) -> list[ColumnElement[bool]]:
    if actor.customer:
        return [has_uid(table, [(name, actor.customer) for name in names])]
    return [table.c.uid.is_not(None) & starts_with(UID_KEY, f"{name} ") for name in names]


def references(
    connection: Connection, actor: Actor, typed: SearchTerm, *only: ColumnElement[bool]
) -> References:
    """Those of the events that the actor sees, and that meet `only`."""

    def stored(start: str) -> list[str]:
        keys = distinct_values(connection, event_references, _REFERENCE_KEY, start, MOST_MATCHES)
        return [key.split(" ", 2)[2] for key in keys]

    def only_visible(candidates: Iterable[str]) -> list[str]:
        if not (candidates := list(candidates)):
            return []
        each = each_of(connection, candidates)
        its = select(events.c.id).join(event_references).where(event_references.c.reference == each)
        # Not EXISTS, which PostgreSQL may answer by reading every reference once.
        first = its.where(unindexed(visible(actor, events), *only)).limit(1).scalar_subquery()
        seen = set(connection.scalars(select(each).where(first.is_not(None))))
        return [name for name in candidates if name in seen]

    alike = [name for start in sorted(set(map(key_start, typed.spellings))) for name in stored(start)]
    # Other customers' spellings may have filled that list.
    alike = list(dict.fromkeys(alike + typed.spellings))
    if not (wanted := typed.numbered):
        return References(only_visible(alike), [])
    sharing = stored(f"{wanted.number} ")
    if is_cut := len(sharing) == MOST_MATCHES:
        # They may all be other customers', so the likeliest and the customer's own are looked up apart.
        sharing += [name for each in wanted.shortenings for name in stored(key_start(each))]
        if actor.customer:
            own, is_cut = _own_references(connection, actor, wanted.number)
            sharing += own
    numbered = {name: parts for name in sharing if (parts := Numbered.split(name)).is_meaningful}
    meant = [name for name, parts in numbered.items() if wanted.may_mean(parts)]
    found = only_visible(dict.fromkeys(alike + meant))
    if is_guess := not found and wanted.is_labelled:
        found = only_visible(numbered)
    same = [name for name in found if name in alike or folded(name) == folded(typed.bare)]
    return References(same, [name for name in found if name not in same], is_cut, is_guess)


def _own_references(connection: Connection, actor: Actor, number: str) -> tuple[list[str], bool]:
    """Those of the customer's newest events that have the number, and whether there may be more."""
    newest = select(events.c.id).where(visible(actor, events)).order_by(events.c.created_at.desc())
    theirs = select(_REFERENCE_KEY).where(
        event_references.c.event_id.in_(newest.limit(_NEWEST_EVENTS)),
        unindexed(starts_with(_REFERENCE_KEY, f"{number} ")),
    )
    found = [key.split(" ", 2)[2] for key in sorted(set(connection.scalars(theirs)))]
    has_older = connection.scalar(newest.offset(_NEWEST_EVENTS).limit(1)) is not None
    return found[:MOST_MATCHES], has_older or len(found) > MOST_MATCHES


def _events_if_few(connection: Connection, types: list[str]) -> list[str] | None:
    """Or a list would walk a customer's whole log in search of them."""
    theirs = select(events.c.id).where(events.c.type.in_(types)).order_by(events.c.type)
    found = list(connection.scalars(theirs.limit(_FEW_EVENTS + 1)))
    return found if len(found) <= _FEW_EVENTS else None


def _stored_types(connection: Connection, patterns: list[str]) -> list[str]:
    """An index serves whole types in a list's order, which it cannot do for a pattern."""
    found: list[str] = []
    for each in patterns:
        if each.endswith("*"):
            found += distinct_values(connection, events, events.c.type, each[:-1], MOST_MATCHES)
        else:
            found.append(each)
        if len(found) >= MOST_MATCHES:
            return patterns
    return found
