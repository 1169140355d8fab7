"""How commands print lists: a table for people, or one JSON object a line for programs."""

import sys
from collections.abc import Iterable, Sequence

import click
import msgspec

from dispatcher.contract.text import storable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def printable(value: object) -> str:
    """Users' text with its control characters escaped, so that it cannot drive the terminal."""
    return storable(str(value), sys.maxsize)


def show(rows: Iterable[object], columns: Sequence[str], as_json: bool, empty: str = "Nothing yet.") -> None:
    """`rows` are structs, dataclasses or dicts. JSON has every field; the table has `columns`."""
    if as_json:
        for row in rows:
            click.echo(msgspec.json.encode(row))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*(column.replace("_", " ") for column in columns), box=None, pad_edge=False)
    for row in rows:
        values = msgspec.to_builtins(row)
        table.add_row(*(Text("-" if values[name] is None else printable(values[name])) for name in columns))
    # Wide enough never to cut an id short; the terminal wraps instead.
    Console(width=1000, highlight=False).print(table if table.rows else empty)
