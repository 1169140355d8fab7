"""An endpoint's filter: a list of conditions on an event's data, all of which must hold."""

import operator
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from dispatcher.base.errors import Invalid
from dispatcher.contract.documents import parse_exactly, same_value
from dispatcher.contract.inputs import Condition

_ABSENT = object()
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def check(conditions: Sequence[Condition]) -> None:
    for index, condition in enumerate(conditions):
        op, value, field = condition.op, condition.value, f"filter[{index}]"
        if "" in condition.path.split("."):
            raise Invalid("must be names joined by full stops, such as `plan.tier`.", field=f"{field}.path")
        if (op in ("in", "not_in")) != isinstance(value, list):
            raise Invalid("must be a list for `in` and `not_in`, and only for them.", field=f"{field}.value")
        if op in _ORDERINGS and type(value) not in (int, float, str):
            raise Invalid(f"must be a number or a string for `{op}`.", field=f"{field}.value")
        if op == "exists" and not isinstance(value, bool):
            raise Invalid("must be true or false for `exists`.", field=f"{field}.value")


def first_unmet(conditions: Sequence[dict[str, Any]], data: Any) -> str | None:
    """The path of the first stored condition that `data`, from `parse_exactly`, does not meet."""
    for condition in parse_exactly(msgspec.json.encode(conditions)):
        if not _holds(condition["op"], _at(data, condition["path"]), condition["value"]):
            return str(condition["path"])
    return None


def _at(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step, _ABSENT)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value


def _holds(op: str, found: Any, wanted: Any) -> bool:
    if op == "exists":
        return (found is not _ABSENT) is wanted
    if op in ("eq", "ne"):
        return same_value(found, wanted) == (op == "eq")
    if op in ("in", "not_in"):
        return any(same_value(found, each) for each in wanted) == (op == "in")
    if op == "contains":
        return isinstance(found, list) and any(same_value(each, wanted) for each in found)
    comparable = type(found) is type(wanted) and isinstance(found, Decimal | str)
    return comparable and bool(_ORDERINGS[op](found, wanted))
