"""The filters that people type into, read alike by the log, its export, the events list and Recover."""

from collections.abc import Mapping

from dispatcher.contract import documents
from dispatcher.contract.fields import TypePatterns
from dispatcher.contract.inputs import Input
from dispatcher.operations.events import lookups
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor

NAMES = ("event", "reference", "type")


class _Types(Input):
    type: TypePatterns


def read(given: Mapping[str, str]) -> lookups.Resolved:
    event, reference, types = (given.get(name, "").strip() for name in NAMES)
    patterns = documents.convert({"type": forms.words(types)}, _Types).type
    return lookups.resolve(services(), actor(), event, reference, patterns)
