"""OpenAPI documents go in through Svix's route, and are judged by what the catalog then holds and accepts."""

import json
import uuid
from decimal import Decimal

import pytest

from tests.integration import ONE_DATABASE

IMPORT = "/api/v1/event-type/import/openapi"
TEXT = {"$ref": "#/components/schemas/Text"}
COMPONENTS = {
    "schemas": {
        "Text": {"type": "string"},
        "Id": {"type": "string", "readOnly": True},
        "Maybe": {"type": "string", "nullable": True},
        "a/b c": {"properties": {"n": {"type": "integer"}}},
        "Pasted": {"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}},
        "Named": {"$id": "https://shop.example/named", "items": {"$ref": "whole"}},
        "Whole": {"$id": "https://shop.example/whole", "type": "integer"},
        "Labelled": {"$id": "https://shop.example/labelled", "items": TEXT},
        "Anchored": {"$anchor": "flag", "type": "boolean"},
        "Shown": {"type": "object", "example": {"from": "component"}},
    },
    "examples": {"first": {"value": {"from": "reference"}}},
}


@pytest.fixture
def name(api):
    name = f"type.{uuid.uuid4().hex}"
    yield name
    api.request("DELETE", f"/v1/event-types/{name}")


def document(name, version="3.1.0", operation=None, **media):
    post = {"requestBody": {"content": {"application/json": media}}, **(operation or {})}
    webhooks = "x-webhooks" if version.startswith("3.0") else "webhooks"
    return {"openapi": version, webhooks: {name: {"post": post}}, "components": COMPONENTS}


def in_yaml(name, example):
    body = (
        f"      requestBody:\n        content:\n          application/json:\n            example: {example}"
    )
    return f"openapi: 3.1.0\nwebhooks:\n  {name}:\n    post:\n{body}\n"


def load(api, spec, expect=200, **options):
    return api.post(IMPORT, {"specRaw" if isinstance(spec, str) else "spec": spec, **options}, expect=expect)


def entry(api, name):
    return api.request("GET", f"/v1/event-types/{name}").json(parse_float=Decimal)


@ONE_DATABASE
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("[SE, NO, on, 12:30, y, Off]", ["SE", "NO", "on", "12:30", "y", "Off"]),
        ("[2020-01-31 09:30:00, 1_000, 0b1, =]", ["2020-01-31 09:30:00", "1_000", "0b1", "="]),
        ("[010, 0o10, 0x10, 1e3, .5, +1, True, ~, '1']", [10, 8, 16, 1000, 0.5, 1, True, None, "1"]),
        ("[0.12345678901234567890123, 9007199254740993]", [Decimal("0.12345678901234567890123"), 2**53 + 1]),
        (
            "{200: a, 1.10: b, true: c, null: d, 010: e}",
            {"200": "a", "1.10": "b", "true": "c", "null": "d", "010": "e"},
        ),
        ("[!!str 12, !!float 1, !!int '2', Größe 注文 🎉]", ["12", 1, 2, "Größe 注文 🎉"]),
        ("[&a {x: no}, {<<: *a, z: 2}, {x: 3, <<: [*a]}]", [{"x": "no"}, {"x": "no", "z": 2}, {"x": 3}]),
    ],
)
def test_yaml_is_read_as_version_1_2(api, name, written, meant):
    load(api, in_yaml(name, written))
    assert entry(api, name)["example"] == meant


@ONE_DATABASE
def test_a_parsed_document_keeps_every_digit(api, name):
    body = json.dumps({"spec": document(name, schema={"maximum": "N"})}).replace(
        '"N"', "0.1000000000000000001"
    )
    api.post(IMPORT, data=body)
    assert entry(api, name)["schema"] == {"maximum": Decimal("0.1000000000000000001")}


@ONE_DATABASE
@pytest.mark.parametrize(
    ("version", "schema", "fitting", "unfitting"),
    [
        ("3.0.3", {"type": "string", "nullable": True}, [None, "a"], [1]),
        ("3.0.3", {"type": "string", "nullable": False}, ["a"], [None]),
        ("3.1.0", {"type": "string", "nullable": True}, ["a"], [None]),
        ("3.0.3", {"items": {"$ref": "#/components/schemas/Maybe"}}, [[None, "a"]], [[1]]),
        ("3.0.3", {"type": "string", "nullable": True, "enum": ["a", None]}, [None], ["b"]),
        ("3.0.3", {"type": "string", "nullable": True, "enum": ["a"]}, ["a"], [None]),
        ("3.0.3", {"nullable": True, "allOf": [TEXT]}, [None, "a"], [1]),
        ("3.0.3", {"nullable": True, "type": "string", "oneOf": [TEXT]}, [None, "a"], [1]),
        (
            "3.0.3",
            {"minimum": 0, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False},
            [2],
            [0, 3],
        ),
        ("3.0.3", {"maximum": 2, "exclusiveMaximum": True}, [1], [2]),
        ("3.1.0", {"exclusiveMinimum": 0}, [1], [0]),
        ("3.0.3", TEXT | {"maxLength": 1, "nullable": True}, ["long"], [None]),
        ("3.1.0", TEXT | {"maxLength": 1}, ["a"], ["long", 1]),
        (
            "3.0.3",
            {"required": ["id", "n"], "properties": {"id": {"$ref": "#/components/schemas/Id"}}},
            [{"n": 1}],
            [{"id": "a"}],
        ),
        (
            "3.0.3",
            {"properties": {"nullable": TEXT, "example": TEXT}},
            [{}],
            [{"nullable": 1}, {"example": 1}],
        ),
        ("3.1.0", {"const": TEXT}, [TEXT], ["a"]),
        ("3.1.0", {"$ref": "#/components/schemas/a~1b%20c/properties/n"}, [1], ["a"]),
        ("3.1.0", {"items": {"$ref": "#/components/schemas/Pasted"}}, [[[1]]], [[["a"]]]),
        ("3.1.0", {"items": {"$ref": "#/components/schemas/Named"}}, [[[1]]], [[["a"]]]),
        ("3.1.0", {"items": {"$ref": "#/components/schemas/Labelled"}}, [[["a"]]], [[[1]]]),
        ("3.1.0", {"items": {"$ref": "#flag"}}, [[True]], [[1]]),
        (
            "3.1.0",
            {"prefixItems": [TEXT, {"$ref": "#/definitions/Text"}], "definitions": {"Text": {"const": 1}}},
            [["a", 1]],
            [["a", "a"], [1, 1]],
        ),
        (
            "3.1.0",
            {"$schema": "https://spec.openapis.org/oas/3.1/dialect/base", "type": "string"},
            ["a"],
            [1],
        ),
    ],
)
def test_a_schema_means_what_its_version_says(api, customer, name, version, schema, fitting, unfitting):
    api.call("PUT", f"/v1/event-types/{name}", {"enforced": True})
    load(api, document(name, version, schema=schema))
    for values, status in ((fitting, 202), (unfitting, 422)):
        for value in values:
            api.post("/v1/events", {"customer": customer.id, "type": name, "data": value}, expect=status)


@ONE_DATABASE
def test_a_documents_dialect_applies_to_its_schemas(api, customer, name):
    api.call("PUT", f"/v1/event-types/{name}", {"enforced": True})
    dialect = {"jsonSchemaDialect": "http://json-schema.org/draft-07/schema#"}
    load(api, document(name, schema={"items": [TEXT]}) | dialect)
    api.post("/v1/events", customer.event(name, data=["a", 1]), expect=202)
    api.post("/v1/events", customer.event(name, data=[1]), expect=422)


@ONE_DATABASE
@pytest.mark.parametrize("version", ["3.0.3", "3.1.0"])
@pytest.mark.parametrize(
    ("media", "example"),
    [
        ({"example": {"no": "schema"}}, {"no": "schema"}),
        ({"schema": {"type": "object"}, "example": {}}, {}),
        ({"schema": {"examples": [1]}, "example": 2}, 2),
        ({"schema": {"$ref": "#/components/schemas/Shown"}}, {"from": "component"}),
        ({"examples": {"far": {"externalValue": "a.json"}, "near": {"value": [0]}}}, [0]),
        ({"examples": {"a": {"$ref": "#/components/examples/first"}}}, {"from": "reference"}),
        ({"schema": TEXT | {"description": "A"}, "example": "a"}, "a"),
        ({"schema": {"type": "object"}, "example": TEXT}, TEXT),
    ],
)
def test_the_example_is_found_wherever_openapi_allows_it(api, name, version, media, example):
    load(api, document(name, version, **media))
    assert entry(api, name)["example"] == example


@ONE_DATABASE
def test_path_items_and_bodies_may_be_references(api, name):
    content = {
        "application/problem+json": {"schema": {"const": 1}},
        "application/json; v=2": {"schema": TEXT},
    }
    components = COMPONENTS | {
        "pathItems": {
            "it": {"summary": "Shared.", "put": {"requestBody": {"$ref": "#/components/requestBodies/a"}}}
        },
        "requestBodies": {"a": {"$ref": "#/components/requestBodies/b"}, "b": {"content": content}},
    }
    load(api, {"webhooks": {name: {"$ref": "#/components/pathItems/it"}}, "components": components})
    assert entry(api, name).items() >= {"description": "Shared.", "schema": {"type": "string"}}.items()


def test_importing_again_keeps_what_the_document_does_not_state(api, name):
    mine = {
        "description": "Mine.",
        "schema": {"type": "object"},
        "example": {"n": 1},
        "group": "Billing",
        "feature_flags": ["beta"],
        "deprecated": True,
        "hidden": True,
        "enforced": True,
        "svix_schemas": {"9": {"const": 9}, "10": {"type": "object"}},
    }
    saved = api.call("PUT", f"/v1/event-types/{name}", mine)
    load(api, document(name))
    assert entry(api, name) == saved

    schema = {"required": ["n"]}
    [planned] = load(api, document(name, schema=schema), dryRun=True)["data"]["to_modify"]
    assert (planned["groupName"], planned["schemas"]["10"], entry(api, name)) == ("Billing", schema, saved)
    load(api, document(name, schema=schema))
    mine |= {"schema": schema, "svix_schemas": {"9": {"const": 9}, "10": schema}}
    assert entry(api, name).items() >= mine.items()

    stated = {"description": "Theirs.", "deprecated": False, "tags": ["Orders"], "x-svix-feature-flags": []}
    load(api, document(name, operation=stated))
    mine |= {"description": "Theirs.", "deprecated": False, "feature_flags": None}
    assert entry(api, name).items() >= mine.items()
    load(api, document(name, operation={"x-svix-group-name": "Orders"}))
    assert entry(api, name)["group"] == "Orders"


@ONE_DATABASE
def test_a_kept_example_that_no_longer_fits_stops_the_whole_import(api, name):
    saved = api.call("PUT", f"/v1/event-types/{name}", {"schema": {"type": "object"}, "example": {}})
    spec = document(f"{name}.first")
    spec["webhooks"] |= document(name, schema={"required": ["n"]})["webhooks"]
    assert "It is the catalog's example" in load(api, spec, expect=422)["detail"][0]["msg"]
    api.get(f"/v1/event-types/{name}.first", expect=404)
    assert entry(api, name) == saved


CATALOG = {
    "v2.invoice.paid": {
        "description": "Paid.\n\nÜbrigens: 支払い済み\n",
        "group": "Billing",
        "example": {"lines": [{"price": 1}]},
        "schema": {
            "$id": "https://shop.example/invoice",
            "$defs": {"a line": {"properties": {"price": {"type": "integer"}}}, "unused": True},
            "properties": {"lines": {"items": {"$ref": "#/$defs/a%20line"}}, "earlier": {"$ref": "#"}},
            "examples": [{"lines": []}],
        },
    },
    "invoice.paid": {"description": "Old.\n", "deprecated": True, "successor": "v2.invoice.paid"},
    "invoice/paid": {
        "schema": {"items": {"$ref": "#whole"}, "$defs": {"n": {"$anchor": "whole", "type": "integer"}}},
        "enforced": False,
    },
    "older.draft": {
        "schema": {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "items": {"$ref": "#/definitions/pair"},
            "definitions": {"pair": {"items": [{"type": "string"}]}},
        }
    },
    "only.example": {"example": [0]},
}


@pytest.mark.parametrize("body_format", ["envelope", "raw"])
def test_our_own_export_comes_back_as_it_went(start_stack, body_format):
    api = start_stack(workers=0, DISPATCHER_DEFAULT_BODY_FORMAT=body_format).api
    saved = {name: api.call("PUT", f"/v1/event-types/{name}", each) for name, each in CATALOG.items()}
    exported = api.get("/v1/catalog/openapi.json")
    load(api, exported)
    assert {name: entry(api, name) for name in CATALOG} == saved

    for name in CATALOG:
        api.delete(f"/v1/event-types/{name}")
    load(api, exported)
    for name, before in saved.items():
        ignored = {"created_at", "updated_at"} | (set() if before["schema"] else {"enforced"})
        assert entry(api, name) | {each: before[each] for each in ignored} == before
    assert api.get("/v1/catalog/openapi.json") == exported
    assert exported["components"]["schemas"]["OlderDraftPair"]["$schema"].endswith("draft-07/schema#")


@ONE_DATABASE
@pytest.mark.slow
def test_a_document_of_several_megabytes_is_accepted(api, name):
    unused = {f"Unused{n}": {"description": "Some words. " * 100} for n in range(5000)}
    spec = document(name, schema=TEXT) | {"components": {"schemas": COMPONENTS["schemas"] | unused}}
    assert len(json.dumps(spec)) > 5 << 20
    load(api, spec)
    assert entry(api, name)["schema"] == {"type": "string"}


def repeating(count, **media):
    """A small document in which many types share something large."""
    large = {
        "schemas": {"Large": {"description": "x" * 500_000}},
        "examples": {"large": {"value": "x" * 500_000}},
    }
    webhooks = {f"refused.{n}": document("x", **media)["webhooks"]["x"] for n in range(count)}
    return {"webhooks": webhooks, "components": large}


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
LOOP = {"webhooks": {"refused.0": {"$ref": "#/webhooks/refused.0"}}}
FAULTS = {
    "aliases": (ALIASES, 413, "each YAML alias repeats"),
    "aliases of text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", 413, "each YAML alias repeats"),
    "alias in itself": ("a: &a [*a]", 422, "line 1: the alias *a"),
    "many values": ({"a": [0] * 1_000_000}, 413, "1,000,000 values"),
    "many types": (repeating(5001), 413, "5,000 webhooks"),
    "shared schema": (repeating(200, schema={"$ref": "#/components/schemas/Large"}), 413, "32 MiB once"),
    "shared example": (
        repeating(1, examples={f"{n}": {"$ref": "#/components/examples/large"} for n in range(200)}),
        413,
        "32 MiB once",
    ),
    "deep YAML": ("a: " + "[" * 200_000, 422, "nest"),
    "not a number": ('{"a": NaN}', 422, "is not valid JSON: a character is out of place, near character 7"),
    "deep JSON": ('{"a":' + "[" * 200_000 + "]" * 200_000 + "}", 422, "nested too deeply"),
    "repeated key": ("a: 1\nb: 2\na: 3", 422, "line 3: the key `a` is repeated"),
    "two documents": ("a: 1\n---\nb: 2", 422, "line 2: a second document"),
    "infinity": (in_yaml("refused.0", ".inf"), 422, "line 8: JSON has no number `.inf`"),
    "binary": (in_yaml("refused.0", "!!binary aGk="), 422, "line 8: `aGk=` cannot be read"),
    "broken": ("a: [\n b: }", 422, "at line 2"),
    "empty": ("", 422, "must be an OpenAPI document"),
    "wrong tag": ("a: !!bool x", 422, "line 1: `x` cannot be read"),
    "no webhooks": ("openapi: 3.1.0", 422, "has no `webhooks`"),
    "invalid schema": (document("refused.0", schema={"type": 5}), 422, "JSON Schema"),
    "swagger": ({"swagger": "2.0", "x-webhooks": {"refused.0": {"post": {}}}}, 422, "must be 3.0.x or 3.1.x"),
    "loop": (LOOP, 422, "lead only to each other"),
    "missing body": (
        document("refused.0", operation={"requestBody": {"$ref": "#/nowhere"}}),
        422,
        "`#/nowhere`, which is not in the document",
    ),
    "missing schema": (
        document("refused.0", schema={"items": {"$ref": "#/no"}}),
        422,
        "`#/no`, which is not",
    ),
    "other file": (document("refused.0", schema={"$ref": "pet.yaml"}), 422, "Nothing is fetched"),
    "missing successor": (
        document("refused.0", operation={"deprecated": True, "x-successor": "never.made"}),
        422,
        "`never.made` is not in the catalog",
    ),
}


@ONE_DATABASE
@pytest.mark.parametrize("fault", FAULTS)
def test_an_invalid_document_is_refused_with_the_cause(api, fault):
    spec, status, cause = FAULTS[fault]
    detail = load(api, spec, expect=status)["detail"]
    assert cause in (detail if status == 413 else detail[0]["msg"])
    api.get("/v1/event-types/refused.0", expect=404)
