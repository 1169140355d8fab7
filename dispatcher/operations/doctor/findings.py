"""What a check reports."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct


class Finding(Struct, kw_only=True):
    # The runner fills in the name, and masks the installation's passwords in `cause`.
    check: str = ""
    status: Literal["ok", "warning", "problem", "skipped"]
    summary: str
    # An error in the words of a server or its driver.
    cause: str | None = None
    remedy: str | None = None


Findings = Iterator[Finding]


def ok(summary: str) -> Finding:
    return Finding(status="ok", summary=summary)


def warning(summary: str, remedy: str) -> Finding:
    """The installation works now, but may not go on working."""
    return Finding(status="warning", summary=summary, remedy=remedy)


def problem(summary: str, remedy: str | None, cause: str | None = None) -> Finding:
    """Something does not work now, or is not supported."""
    return Finding(status="problem", summary=summary, remedy=remedy, cause=cause)


def skipped(summary: str, remedy: str | None = None, cause: str | None = None) -> Finding:
    return Finding(status="skipped", summary=summary, remedy=remedy, cause=cause)
