"""The catalog publishes each version, on its pages and as OpenAPI, and imports them."""

import jsonschema_rs
import pytest
import schemathesis

from tests.integration.test_catalog_import import IMPORT
from tests.pages.test_catalog import INVOICE, visitor_of
from tests.pages.visitors import Visitor, words
from tests.support.api import Customer
from tests.versions.invoices import ENTRY, OLDEST, SHAPES, V2, describe

EXPORT = "/v1/catalog/openapi.json"


def body_of(document, key):
    return document["webhooks"][key]["post"]["requestBody"]["content"]["application/json"]


def stored(api):
    return {
        each["name"]: each | {"created_at": None, "updated_at": None} for each in api.every("/v1/event-types")
    }


def of_examples(**examples):
    return {
        "webhooks": {
            key: {"post": {"requestBody": {"content": {"application/json": {"example": example}}}}}
            for key, example in examples.items()
        }
    }


def test_the_portal_and_the_public_page_show_each_version(stack, live):
    describe(stack.api)
    describe(stack.api, "invoice.sent", versions=None)
    for visitor, path in [(visitor_of(stack, live), "event-types"), (Visitor(stack), "/catalog")]:
        assert "invoice.paid 3 versions An invoice was paid. invoice.sent An" in words(visitor.get(path))
        newest, _, rest = words(visitor.get(path, type="invoice.paid")).partition("Version v2")
        second, _, oldest = rest.partition("Oldest version")
        assert ("Version v10 Newest" in newest, "lines[].sku string" in newest) == (True, True)
        assert ("total.value string" in second, '"42.00"' in second, "lines" in second) == (True, True, False)
        assert ("amount integer" in oldest, "4200" in oldest) == (True, True)
        assert "version" not in words(visitor.get(path, type="invoice.sent")).lower()


@pytest.mark.parametrize("is_live", [True, False], ids=["live", "elsewhere"])
def test_the_document_describes_what_each_version_is_sent(live, customer, sink, is_live):
    customer = live if is_live else customer
    describe(customer.api)
    document = customer.api.get(EXPORT)
    schemathesis.openapi.from_dict(document).validate()
    keys = {None: "invoice.paid", "v2": "invoice.paid@v2", "v10": "invoice.paid@v10"}
    assert list(document["webhooks"]) == list(keys.values())
    hooks = {version: sink.hook() for version in keys}
    for version, hook in hooks.items():
        customer.endpoint(hook, version=version)
    customer.emit(**SHAPES)

    def fitting(body):
        components = {"components": document["components"]}
        return [
            key
            for key in keys.values()
            if jsonschema_rs.is_valid(body_of(document, key)["schema"] | components, body)
        ]

    for version, key in keys.items():
        sent, described = hooks[version].wait()[0].json, body_of(document, key)
        assert fitting(sent) == fitting(described["example"]) == [key]
        assert list(sent) == list(described["example"])
        assert set(sent) == set(described["schema"]["required"])


def test_no_environment_is_served_anothers_catalog(stack, live, api):
    other = api.new_environment()
    catalogs = {"of.live": stack.api, "of.one": api, "of.other": other}
    for name, each in catalogs.items():
        describe(each, name, versions=None)
    for _ in range(2):  # The second time, from the cache.
        for name, each in catalogs.items():
            portal = visitor_of(stack, Customer(each))
            assert list(each.get(EXPORT)["webhooks"]) == [name]
            assert list(portal.get("event-types.json").json()["webhooks"]) == [name]
        asking = {"headers": {"Dispatcher-Environment": api.environment}}
        assert list(Visitor(stack).request("GET", "/catalog/openapi.json", **asking).json()["webhooks"]) == [
            "of.live"
        ]
        assert "of.one" not in Visitor(stack).request("GET", "/catalog", **asking).text


@pytest.mark.parametrize("body_format", ["envelope", pytest.param("raw", marks=pytest.mark.slow)])
def test_an_export_comes_back_with_its_versions(api, start_stack, body_format):
    if body_format == "raw":
        api = start_stack(workers=0, DISPATCHER_DEFAULT_BODY_FORMAT="raw").api
    describe(api)
    versions = {"2027-01-01": {"schema": INVOICE}, "2027-02-01": {"example": [1]}, "2027-03-01": {}}
    describe(api, "bare", schema=None, example=None, versions=versions)
    describe(api, "loose", enforced=False)
    before, exported = api.every("/v1/event-types"), api.get(EXPORT)
    api.post(IMPORT, {"spec": exported})
    assert api.every("/v1/event-types") == before
    empty = api.new_environment()
    empty.post(IMPORT, {"spec": exported})
    assert stored(empty) == stored(api)


def test_an_import_and_svixs_api_keep_the_versions_that_they_do_not_state(api):
    before = describe(api)["versions"]
    api.post(IMPORT, {"spec": of_examples(**{"invoice.paid": OLDEST | {"amount": 1}})})
    api.call("PUT", "/api/v1/event-type/invoice.paid", {"description": "Paid."})
    assert stored(api)["invoice.paid"]["versions"] == before
    changed = V2 | {"note": "late"}
    api.post(IMPORT, {"spec": of_examples(**{"invoice.paid@v2": changed, "invoice.paid@v3": 3})})
    after = before | {"v2": before["v2"] | {"example": changed}, "v3": {"schema": None, "example": 3}}
    assert stored(api)["invoice.paid"]["versions"] == after


def test_an_import_with_a_bad_version_changes_nothing(api):
    describe(api)
    before, stricter = stored(api), of_examples(**{"invoice.paid@v2": None})
    body_of(stricter, "invoice.paid@v2")["schema"] = ENTRY["schema"]
    for spec, field, said in [
        (of_examples(**{"invoice.paid@v 2": 1}), "@v 2.version", "1 to 32 characters"),
        (of_examples(**{"invoice.paid@v2": OLDEST}), ".versions.v2.example", "breaks the schema"),
        (stricter, ".versions.v2.example", "It is the catalog's example"),
        (of_examples(**{f"invoice.paid@w{n}": n for n in range(9)}), ".versions", "Retire a version"),
    ]:
        refused = api.request("POST", IMPORT, {"spec": spec})
        assert (refused.status_code, said in refused.text) == (422, True), refused.text
        assert f"spec.webhooks.invoice.paid{field}" in ".".join(map(str, refused.json()["detail"][0]["loc"]))
    assert stored(api) == before
