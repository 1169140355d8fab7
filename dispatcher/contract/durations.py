"""A setting's length of time in words. Unlike `times.span`, it never rounds."""

from dispatcher.contract.text import plural

_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def in_words(seconds: float) -> str:
    """In the largest unit that divides it, such as `5 days` or `90 minutes`."""
    whole = (plural(int(seconds // size), unit) for size, unit in _UNITS if seconds % size == 0)
    return next(whole, f"{seconds:,.10g} seconds")
