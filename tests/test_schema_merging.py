"""The catalog's table, where several schemas apply to one field, against what the validator accepts."""

import json
import operator
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.contract.documents import parse_exactly
from dispatcher.operations.catalog import schemas
from dispatcher.operations.catalog.schema_fields import listing

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))


def table(schema):
    """Each row in one line, for a schema that the catalog takes."""
    schemas.compiled(encoded := json.dumps(schema).encode())
    return [
        "; ".join(
            [f"{each.path}{'!' * each.is_required} {each.type}"]
            + [" ".join([phrase, *values]) for phrase, values in each.rules]
        )
        for each in listing(encoded).fields
    ]


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        ({"maximum": 10}, {"maximum": 100}, ["n any; At most 10"]),
        (
            {"exclusiveMinimum": 1, "maximum": 5},
            {"minimum": 1, "exclusiveMaximum": 6},
            ["n any; More than 1; At most 5"],
        ),
        ({"enum": ["a", "b"]}, {"enum": ["a", "b", "c"]}, ["n string; One of a b"]),
        ({"enum": ["a", "bb", 1, None]}, {"type": "string", "maxLength": 1}, ["n string; One of a"]),
        (
            {"enum": ["a", "b"]},
            {"not": {"const": "a"}},
            ["n string; One of b; The schema has further conditions"],
        ),
        ({"type": ["number", "null"]}, {"type": ["integer", "string"]}, ["n integer"]),
        ({"type": "string"}, {"type": "integer"}, []),
        (
            {"anyOf": [{"type": "string"}, {"type": "integer"}]},
            {"maximum": 1},
            ["n string or integer; As integer: at most 1"],
        ),
        (
            {"items": {"maximum": 1}},
            {"items": {"type": "integer", "maximum": 2}},
            ["n array of integer; Each item: at most 1"],
        ),
        (
            {"prefixItems": [{"maximum": 9}]},
            {"items": {"maximum": 2}},
            ["n array; Each further item: at most 2", "n[0] any; At most 2"],
        ),
        (
            {"properties": {"a": {}}, "additionalProperties": False},
            {"properties": {"b": {}}},
            ["n object", "n.a any"],
        ),
        (
            {"additionalProperties": {"maximum": 1}},
            {"required": ["a"]},
            ["n object", "n.a! any; At most 1", "n.* any; At most 1"],
        ),
        (
            {"patternProperties": {"^a": {"type": "string"}}, "additionalProperties": False},
            {"required": ["ab"]},
            ["n object; The schema has further conditions", "n.ab! string"],
        ),
        ({"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]}, {"enum": ["a", "c"]}, ["n string; One of a"]),
        (
            {"anyOf": [{"type": "integer", "maximum": 100}, {"type": "null"}]},
            {"maximum": 10},
            ["n integer or null; At most 10"],
        ),
        (
            {"oneOf": [{"const": 1}, {"const": 2}]},
            {"oneOf": [{"const": 2}, {"const": 3}]},
            ["n number; Always 2"],
        ),
        (
            {"anyOf": [{"maximum": 1}, {"minimum": 9}]},
            {"type": "integer"},
            ["n integer; In form 1: at most 1; In form 2: at least 9"],
        ),
    ],
)
def test_two_schemas_combine_alike_in_either_order_and_either_spelling(first, second, shown):
    for one, other in ((first, second), (second, first)):
        assert table({"properties": {"n": {"allOf": [one, other]}}}) == shown
        assert table({"properties": {"n": {"$ref": "#/$defs/one", **other}}, "$defs": {"one": one}}) == shown


def test_a_required_name_needs_no_properties():
    assert table({"required": ["amount", "ids[]"]}) == ["amount! any", "ids[]! any"]


def test_a_form_adds_to_a_field_that_every_form_has():
    by_card = {"title": "Card", "required": ["id"], "properties": {"id": {"maxLength": 9}, "last4": {}}}
    assert table({"properties": {"id": {"maxLength": 5}}, "anyOf": [by_card, {"required": ["iban"]}]}) == [
        "id any; Longest 5",
        "id! any; In Card; Longest 5",
        "last4 any; Only in Card",
        "iban! any; Only in form 2",
    ]


@pytest.mark.parametrize(
    ("dialect", "name", "reference"),
    [
        ({}, {"$anchor": "small"}, "#small"),
        ({"$id": "urn:example:root"}, {"$anchor": "small"}, "#small"),
        ({"$id": "https://example.com/a/root"}, {"$id": "small"}, "/a/small"),
        ({}, {"$id": "small.json", "$anchor": "it"}, "small.json#it"),
        ({"$schema": DRAFT_7}, {"$id": "#small"}, "#small"),
        ({"$schema": DRAFT_4}, {"id": "#small"}, "#small"),
    ],
)
def test_a_reference_may_use_an_anchor_or_an_id(dialect, name, reference):
    schema = {"properties": {"n": {"$ref": reference}}, "definitions": {"a": name | {"maximum": 1}}}
    assert table(dialect | schema) == ["n any; At most 1"]


def test_a_pointer_under_an_id_starts_there():
    inner = {"$id": "inner", "$ref": "#/$defs/limit", "$defs": {"limit": {"maximum": 1}}}
    assert table({"properties": {"n": inner}, "$defs": {"limit": {"maximum": 2}}}) == ["n any; At most 1"]


def test_what_an_older_draft_ignores_is_not_shown():
    fields = {"n": {"$ref": "#/definitions/a", "maximum": 1}, "m": {"const": 1, "prefixItems": [{}]}}
    schema = {"$schema": DRAFT_4, "properties": fields, "definitions": {"a": {"maximum": 5}}}
    assert table(schema) == ["n any; At most 5", "m any"]
    assert schemas.compiled(json.dumps(schema).encode()).is_valid({"n": 5, "m": 2})


def test_the_description_of_items_follows_that_of_their_list():
    tags = {"description": "Labels.", "items": {"description": "A **short** word."}}
    fields = {"tags": tags, "maybe": {"anyOf": [{"items": tags["items"]}, {"type": "null"}]}}
    assert [each.description for each in listing(json.dumps({"properties": fields}).encode()).fields] == [
        "Labels.\n\nEach item: A **short** word.",
        "Each item: A **short** word.",
    ]


VALUES = [None, True, "a", "ab", "b", "abc", 0, 1, 2, 3, 4, 6, 2.5]
TYPES = {"null": [type(None)], "boolean": [bool], "string": [str], "integer": [int], "number": [int, float]}
MEANINGS = {
    "At least": ("number", operator.ge),
    "More than": ("number", operator.gt),
    "At most": ("number", operator.le),
    "Less than": ("number", operator.lt),
    "A multiple of": ("number", lambda value, step: value % step == 0),
    "Shortest": ("string", lambda value, length: len(value) >= length),
    "Longest": ("string", lambda value, length: len(value) <= length),
    "Matches": ("string", lambda value, pattern: re.search(pattern, value)),
}
KEYWORDS = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"], st.integers(0, 4)),
    **dict.fromkeys(["minLength", "maxLength", "multipleOf"], st.integers(1, 3)),
    "pattern": st.sampled_from(["^a", "b$"]),
    "type": st.lists(st.sampled_from(list(TYPES)), min_size=2, unique=True),
    "enum": st.sets(st.sampled_from(range(len(VALUES))), min_size=5).map(lambda at: [VALUES[n] for n in at]),
    "const": st.sampled_from(VALUES),
}
PARTS = st.lists(st.sampled_from(list(KEYWORDS)), min_size=1, max_size=3).flatmap(
    lambda names: st.fixed_dictionaries({name: KEYWORDS[name] for name in names})
)


def reader_expects(field, value):
    """Whether someone who has read only the row would send it."""

    def obeys(phrase, shown):
        if phrase in ("One of", "Always"):
            return (value if isinstance(value, str) else json.dumps(value)) in shown
        type_name, holds = MEANINGS[phrase]
        return type(value) not in TYPES[type_name] or holds(
            value, shown[0] if phrase == "Matches" else int(shown[0])
        )

    has_type = field.type == "any" or any(type(value) in TYPES[each] for each in field.type.split(" or "))
    return has_type and all(obeys(*each) for each in field.rules)


@settings(max_examples=200)
@given(PARTS, PARTS, PARTS, PARTS, st.booleans())
@pytest.mark.slow
def test_a_row_allows_just_what_the_validator_accepts(own, referred, first, second, is_nullable):
    second = {"anyOf": [second, {"type": "null"}]} if is_nullable else second
    field = own | {"$ref": "#/$defs/it", "allOf": [first, second]}
    schema = json.dumps({"properties": {"n": field}, "$defs": {"it": referred}}).encode()
    rows, validator = listing(schema).fields, schemas.compiled(schema)
    for value in VALUES:
        is_accepted = validator.is_valid(parse_exactly(json.dumps({"n": value}).encode()))
        assert any(reader_expects(row, value) for row in rows) == is_accepted, value
