"""Turns a result row into a typed struct."""

from typing import Any, TypeVar

import msgspec
from sqlalchemy import Row

T = TypeVar("T", bound=msgspec.Struct)


def to_struct(row: Row[Any], kind: type[T], **others: Any) -> T:
    """Each field comes from `others`, or else from the column of its name."""
    columns = row._mapping
    return msgspec.convert(
        {name: others[name] if name in others else columns[name] for name in kind.__struct_fields__}, kind
    )
