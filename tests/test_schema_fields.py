import json

import pytest

from dispatcher.operations.catalog.schema_fields import listing


def rows(schema):
    return [
        (each.path, each.type, each.is_required, each.rules)
        for each in listing(json.dumps(schema).encode()).fields
    ]


def test_references_lists_maps_and_choices_become_paths():
    line = {"required": ["sku"], "properties": {"sku": {"type": "string", "pattern": "^S"}}}
    card = {"title": "Card", "properties": {"last4": {"type": "string"}}}
    schema = {
        "allOf": [{"required": ["lines"]}, {"properties": {"state": {"description": "Where it is."}}}],
        "properties": {
            "state": {"enum": ["open", "paid", None]},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/a~1line"}},
            "tags": {"additionalProperties": {"type": ["integer", "null"], "minimum": 0}},
            "payer": {"anyOf": [{"$ref": "#/$defs/a~1line"}, {"type": "null"}]},
            "method": {"oneOf": [card, {"properties": {"iban": True, "never": False}}]},
        },
        "$defs": {"a/line": line},
    }
    assert rows(schema) == [
        ("state", "string or null", False, [("One of", ["open", "paid", "null"])]),
        ("lines", "array of object", True, []),
        ("lines[].sku", "string", True, [("Matches", ["^S"])]),
        ("tags", "object", False, []),
        ("tags.*", "integer or null", False, [("At least", ["0"])]),
        ("payer", "object or null", False, []),
        ("payer.sku", "string", True, [("Matches", ["^S"])]),
        ("method", "object", False, []),
        ("method.last4", "string", False, [("Only in", ["Card"])]),
        ("method.iban", "any", False, [("Only in", ["form 2"])]),
    ]


def test_a_schema_that_contains_itself_is_listed_once():
    found = listing(b'{"properties": {"name": {"maximum": 0.10000000000000000001}, "parent": {"$ref": "#"}}}')
    assert ([each.path for each in found.fields], found.is_cut) == (["name", "parent"], False)
    assert found.fields[0].rules == [("At most", ["0.10000000000000000001"])]
    assert rows(
        {"properties": {"tree": {"$ref": "#/$defs/t"}}, "$defs": {"t": {"items": {"$ref": "#/$defs/t"}}}}
    )


def test_a_schema_of_billions_of_fields_is_cut_short():
    for joining in (
        lambda each: {"properties": dict.fromkeys("abcdefgh", each)},
        lambda each: {"allOf": [each] * 8},
    ):
        levels = {str(n): joining({"$ref": f"#/$defs/{n + 1}"}) for n in range(20)}
        found = listing(json.dumps({"$ref": "#/$defs/0", "$defs": levels | {"20": {}}}).encode())
        assert (found.is_cut, len(found.fields) <= 300) == (True, True)


def test_a_schema_without_fields_has_no_rows():
    assert [rows(each) for each in (True, False, {}, {"type": "string"})] == [[]] * 4


def test_what_references_repeat_is_cut_short():
    many = [f"name{n}" for n in range(3000)]
    for shared in ({"enum": many}, {"description": "word " * 20_000}, {"default": many}):
        fields = {name: {"$ref": "#/$defs/shared"} for name in many[:300]}
        found = listing(json.dumps({"properties": fields, "$defs": {"shared": shared}}).encode())
        assert (found.is_cut, bool(found.fields), len(str(found.fields)) < 500_000) == (True, True, True)

    wide = {"allOf": [{"$ref": "#/$defs/w"}] * 100, "$defs": {"w": {"properties": dict.fromkeys(many, True)}}}
    assert listing(json.dumps(wide).encode()) == ([], True)


def test_a_field_that_was_not_read_is_left_out_rather_than_called_any():
    money = {"oneOf": [{"const": f"C{n}"} for n in range(250)]}
    fields = {f"price{n}": {"$ref": "#/$defs/money"} for n in range(300)}
    found = listing(json.dumps({"properties": fields, "$defs": {"money": money}}).encode())
    assert (found.is_cut, {each.type for each in found.fields}) == (True, {"string"})


def test_one_choice_does_not_speak_for_the_others():
    paid, void = {"const": "paid", "description": "It was paid."}, {"const": "void"}
    fields = {
        "state": {"oneOf": [paid, void, False]},
        "limit": {"anyOf": [{"const": "none"}, {"type": "integer", "minimum": 1}]},
        "note": {"anyOf": [{"type": "string", "description": "Free text."}, {"type": "null"}]},
    }
    assert rows({"properties": fields}) == [
        ("state", "string", False, [("One of", ["paid", "void"])]),
        ("limit", "string or integer", False, [("May be", ["none"]), ("At least", ["1"])]),
        ("note", "string or null", False, []),
    ]
    found = listing(json.dumps({"properties": fields}).encode())
    assert [each.description for each in found.fields] == ["", "", "Free text."]


def test_a_tuple_is_listed_by_position():
    places = [{"type": "number"}, {"properties": {"unit": {"type": "string"}}}]
    for spelling in ({"prefixItems": places, "items": {"type": "string", "maxLength": 3}}, {"items": places}):
        further = [("Each further item: longest", ["3"])] if "prefixItems" in spelling else []
        assert rows({"properties": {"size": spelling | {"minItems": 1}}}) == [
            ("size", "array", False, [("Fewest items", ["1"]), *further]),
            ("size[0]", "number", True, []),
            ("size[1]", "object", False, []),
            ("size[1].unit", "string", False, []),
        ]


def test_draft_4_says_with_a_boolean_that_a_bound_is_exclusive():
    bounds = {"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}
    assert rows({"properties": {"n": bounds}})[0][3] == [("More than", ["0"]), ("At most", ["5"])]


def with_choices(count, choice):
    groups = [{"anyOf": [choice(f"p{2 * n}"), choice(f"p{2 * n + 1}")]} for n in range(count)]
    return {"properties": {f"p{n}": {"type": "string"} for n in range(30)}, "allOf": groups}


@pytest.mark.parametrize("count", [1, 6, 12])
def test_a_choice_of_required_names_is_a_condition_and_no_form(count):
    schema = with_choices(count, lambda name: {"required": [name]})
    assert rows(schema) == [(f"p{n}", "string", False, []) for n in range(30)]
    found = listing(json.dumps({"properties": {"a": schema}}).encode())
    assert (len(found.fields), found.is_cut) == (31, False)
    assert found.fields[0].rules == [("The schema has further conditions", [])]


def test_a_name_that_only_such_a_choice_has_is_listed():
    either = {"oneOf": [{"required": ["a"]}, {"required": ["b"], "title": "By b"}]}
    assert rows(either) == [("a", "any", False, []), ("b", "any", False, [])]
    assert rows({"anyOf": [{"required": ["a"]}]}) == [("a", "any", True, [])]


@pytest.mark.parametrize("count", [6, 12])
def test_choices_that_multiply_hide_no_shared_field(count):
    schema = with_choices(count, lambda name: {"properties": {name: {"maxLength": 1}}})
    found = listing(json.dumps({"properties": {"a": schema, "z": {}}}).encode())
    assert [each.path for each in found.fields] == ["a", *(f"a.p{n}" for n in range(30)), "z"]
    assert (found.is_cut, len(rows(schema))) == (True, 30)
