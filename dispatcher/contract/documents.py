"""Turns JSON and form values into typed input, or into a problem that names the field."""

import codecs
import difflib
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from itertools import accumulate
from typing import Any, TypeVar, get_args

import msgspec

from dispatcher.base.errors import Invalid, Malformed, Problem

T = TypeVar("T")

MAX_DEPTH = 100
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Flatten it."
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_PLACE = re.compile(r"(?P<message>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_HALF_PAIR = re.compile(rb"\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]", re.IGNORECASE)
_NAMED_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)


def decode(body: bytes, kind: type[T]) -> T:
    """A byte-order mark is allowed: editors add one to the files that people send with curl."""
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        body.decode()
        return msgspec.json.decode(body, type=kind)
    except UnicodeDecodeError as error:
        raise Malformed(f"The body is not UTF-8 (byte {error.start}). Encode it as UTF-8.") from None
    except msgspec.ValidationError as error:
        raise _invalid(error, kind) from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        if _HALF_PAIR.search(body.replace(b"\\\\", b"")):
            reason = "a \\u escape is half of a surrogate pair, as when text is cut in the middle of an emoji"
        raise Malformed(f"The body is not valid JSON: {reason}.") from None
    except RecursionError:
        raise Invalid(f"The body's data {_TOO_DEEP}", code="too_deep") from None


def convert(values: Mapping[str, Any], kind: type[T]) -> T:
    """The same checks for a query string, a form or command-line options, where numbers are text."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(error, kind) from None
    except UnicodeError:
        raise Invalid("A value is not valid Unicode text.") from None


def check_depth(document: bytes, field: str) -> None:
    """`document` is valid JSON."""
    if document.count(b"[") + document.count(b"{") <= MAX_DEPTH:
        return
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.split(b'"')[::2]).translate(None, _NOT_BRACKETS)
    if max(accumulate(map(_DEPTH_STEP.__getitem__, brackets)), default=0) > MAX_DEPTH:
        raise Invalid(_TOO_DEEP, code="too_deep", field=field)


def parse_exactly(document: bytes) -> Any:
    """Parses valid JSON without rounding any number: each becomes a Decimal."""
    return json.loads(document, parse_float=_number, parse_int=_number)


def encode_exactly(value: Any) -> bytes:
    """Writes what `parse_exactly` read."""
    return msgspec.json.Encoder(decimal_format="number").encode(value)


def same_value(left: Any, right: Any) -> bool:
    """JSON equality of `parse_exactly` values. Unlike Python's, `true` is not `1`."""
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same_value(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same_value, left, right))
    return bool(left == right)


def _number(text: str) -> Decimal | tuple[str]:
    try:
        return Decimal(text)
    except InvalidOperation:  # An exponent of 19 digits or more: equal only to the same spelling.
        return (text,)


def _invalid(error: msgspec.ValidationError, kind: Any) -> Problem:
    place = _PLACE.fullmatch(str(error))
    assert place
    message, path = place["message"], (place["path"] or "").replace("[...]", "")
    named = _NAMED_FIELD.fullmatch(message)
    expected = list(_types_at(kind, re.findall(r"[A-Za-z_]+", path)))
    if named is None:
        rule = " ".join(each.description or "" for each in expected if isinstance(each, msgspec.Meta)).strip()
        if rule and "regex" in message:
            return Invalid(f"is not valid. {rule}", field=path)
        return Invalid(f"{message}. {rule}".strip(), field=path or None)
    name = named[2][:100]
    field = f"{path}.{name}" if path else name
    if named[1] == "missing required":
        return Invalid("is required.", code="missing_field", field=field)
    known = [field for each in expected for field in getattr(each, "__struct_encode_fields__", ())]
    close = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean `{close[0]}`?" if close else f"The fields are: {', '.join(known) or 'none'}."
    return Invalid(f"is not a known field. {remedy}", code="unknown_field", field=field)


def _types_at(kind: Any, path: list[str]) -> Iterator[Any]:
    """The structs and constraints that apply at a path of field names, through unions and lists."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct) and path:
        for field in msgspec.structs.fields(kind):
            if field.encode_name == path[0]:
                yield from _types_at(field.type, path[1:])
    elif get_args(kind):
        for argument in get_args(kind):
            yield from _types_at(argument, path)
    elif not path:
        yield kind
