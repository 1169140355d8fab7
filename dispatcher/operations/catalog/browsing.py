"""One page of the catalog, for a person who is looking for a type."""

from collections import Counter
from typing import NamedTuple

from dispatcher.contract.text import caseless
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog

PAGE_SIZE = 100
_MOST_WORDS = 10


class Listing(NamedTuple):
    types: list[catalog.Described]
    page: int
    # How many match, and how many the reader is offered in all.
    matches: int
    total: int
    # How many types each group has, by name.
    groups: dict[str, int]

    @property
    def skipped(self) -> int:
        return (self.page - 1) * PAGE_SIZE

    @property
    def has_more(self) -> bool:
        return self.skipped + len(self.types) < self.matches

    @property
    def is_long(self) -> bool:
        return self.total > PAGE_SIZE


def browse(
    services: Services,
    actor: Actor,
    search: str = "",
    group: str = "",
    page: int = 1,
    *,
    by_group: bool = False,
) -> Listing:
    """A type matches if each word of `search` is in its name, group or description. Names match first.

    The search runs here, since SQLite knows the case of no letter beyond ASCII.
    """
    offered = catalog.list_summaries(services, actor)
    found = [each for each in offered if group in ("", each.group)]
    if words := caseless(search).split()[:_MOST_WORDS]:
        matching = {each.name for each in catalog.each_described(services, actor) if _has_all(each, words)}
        found = [each for each in found if each.name in matching]
        found.sort(key=lambda each: not all(word in each.name.lower() for word in words))
    if by_group:
        found.sort(key=lambda each: each.group or "")
    page = max(1, min(page, -(-len(found) // PAGE_SIZE)))
    names = [each.name for each in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
    described = {each.name: each for each in catalog.each_described(services, actor, names)}
    groups = Counter(each.group for each in offered if each.group)
    types = [described[name] for name in names if name in described]
    return Listing(types, page, len(found), len(offered), dict(sorted(groups.items())))


def _has_all(entry: catalog.Described, words: list[str]) -> bool:
    text = caseless(f"{entry.name} {entry.group or ''} {entry.description}")
    return all(word in text for word in words)
