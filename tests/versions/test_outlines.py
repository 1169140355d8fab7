"""How two shapes differ, and which paths of a filter a shape lacks."""

import json

import pytest

from dispatcher.operations.catalog import outlines
from tests.versions.invoices import schema


def of_example(value):
    return outlines.of_example(json.dumps(value).encode())


def of_schema(value):
    return outlines.of_schema(json.dumps(value).encode())


@pytest.mark.parametrize(
    ("before", "after", "wanted"),
    [
        ({"a": 1}, {"a": 2.5}, []),
        ({"a": 1}, {"a": True}, [("a", "number", "boolean")]),
        ({"a": 1}, {"b": {"c": {"d": 1}}}, [("a", "number", None), ("b", None, "object")]),
        ({"a": [{"b": 1}]}, {"a": [{"b": 1}, {"c": "x"}]}, [("a[].c", None, "string")]),
        ({"a": {"b": 1}}, {"a": None}, []),
        ({"a": []}, {"a": [{"b": 1}]}, []),
        ([{"a": 1}], [{"a": "1"}], [("[].a", "number", "string")]),
    ],
)
def test_examples_show_only_what_they_can(before, after, wanted):
    assert outlines.changes(of_example(before), of_example(after)) == wanted


def test_a_field_that_becomes_optional_has_changed():
    before = schema(a="string")
    assert outlines.changes(of_schema(before), of_schema(before | {"required": []})) == [
        ("a", "string", "string, optional")
    ]


def test_what_lies_beyond_a_cut_is_not_called_missing():
    small, large = of_example({"last": 1}), of_example({**{f"f{n}": n for n in range(400)}, "last": 1})
    assert large.is_cut
    assert not large.lacks("last")
    assert "last" not in [each.path for each in outlines.changes(small, large)]


def test_a_path_is_lacking_only_where_the_fields_are_known():
    lines = {"type": "array", "items": schema(sku="string")}
    prices = {"type": "object", "additionalProperties": schema(net="integer")}
    outline = of_schema(schema(n="integer", lines=lines, prices=prices, metadata="object", tags="array"))
    had = ["n", "data.n", "lines.3", "lines.3.sku", "prices.eur.net", "metadata.any.thing", "tags.0"]
    lacking = ["m", "data.m", "n.value", "lines.sku", "lines.0.price", "prices.eur.gross"]
    assert [each for each in had + lacking if outline.lacks(each)] == lacking
