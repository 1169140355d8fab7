"""Payload versions: the order of their labels, and which shape of an event an endpoint gets."""

import re
from collections.abc import Collection, Iterable, Sequence

# An event's payloads by their labels. None stands for `data`, the oldest shape.
Shapes = dict[str | None, bytes]
# In an OpenAPI document, the webhook `invoice.paid@v2` is that version of the type. No type's name holds it.
VERSION_MARK = "@"


def field_of(label: str | None) -> str:
    return f"versions.{label}" if label else "data"


def natural_order(label: str) -> tuple[list[str | int], str]:
    """`v2` comes before `v10`. The label itself breaks a tie, as between `v1` and `v01`."""
    parts = re.split(r"([0-9]+)", label.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label


def in_order(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=natural_order)


def is_later(version: str | None, other: str | None) -> bool:
    """None is the oldest."""
    return version is not None and (other is None or natural_order(version) > natural_order(other))


def shape_for(version: str | None, labels: Collection[str] | None) -> str | None:
    """The newest of `labels` at or before `version`."""
    if not (version and labels):
        return None
    if version in labels:
        return version
    pinned, _ = natural_order(version)  # So `V2` gets `v2`, and not the shape before it.
    return max((each for each in labels if natural_order(each)[0] <= pinned), key=natural_order, default=None)


def shape_to_send(version: str | None, labels: Sequence[str] | None, is_test: bool) -> str | None:
    """A test keeps the shape that it was made in, which may not be the endpoint's."""
    return labels[-1] if is_test and labels else shape_for(version, labels)
