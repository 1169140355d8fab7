import uuid

import pytest

from tests.integration import ONE_DATABASE
from tests.pages.visitors import Visitor, words
from tests.svix.conftest import App

SPEC = """
openapi: 3.1.0
webhooks:
  pet.new:
    post:
      description: A pet came in
      x-svix-group-name: Pets
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Pet"}
            example: {name: Rex, born: 2020-01-31}
components:
  schemas:
    Pet: {type: object, properties: {owner: {$ref: "#/components/schemas/Owner"}}}
    Owner: {type: object, properties: {pets: {items: {$ref: "#/components/schemas/Pet"}}}}
    Unused: {type: string}
"""


@pytest.fixture
def name():
    return f"type.{uuid.uuid4().hex}"


def test_schemas_keep_their_versions_and_only_describe(app, account, api, sink, name):
    schemas = {
        "9": {"type": "object"},
        "10": {"required": ["total"], "examples": [{"total": 1}, {"total": 2}]},
    }
    account.post("/event-type", {"name": name, "description": "Paid", "schemas": schemas})
    assert account.patch(f"/event-type/{name}", {"deprecated": True})["schemas"] == schemas
    assert (
        api.get(f"/v1/event-types/{name}").items()
        >= {"schema": schemas["10"], "example": {"total": 1}}.items()
    )
    app.send(eventType=name, payload={})
    app.endpoint(hook := sink.hook(), uid="main")
    app.post("/endpoint/main/send-example", {"eventType": name, "exampleIndex": 1})
    assert hook.wait()[0].json == {"total": 2}


def test_a_schema_that_our_own_api_enforces_stays_enforced(app, account, api, name):
    api.call("PUT", f"/v1/event-types/{name}", {"schema": {"required": ["total"]}, "example": {"total": 1}})
    api.call("PUT", f"/v1/event-types/{name}", {"svix_schemas": 5}, expect=422)
    shown = account.get(f"/event-type/{name}")
    account.call(
        "PUT", f"/event-type/{name}", {"description": "New", "schemas": shown["schemas"]}, expect=200
    )
    assert api.get(f"/v1/event-types/{name}")["example"] == {"total": 1}
    assert app.send(eventType=name, expect=422)["detail"][0]["loc"] == ["body", "payload"]


def test_the_portal_offers_neither_archived_types_nor_those_behind_another_flag(stack, app, account, name):
    def is_offered(**access):
        portal = Visitor(stack)
        portal.open(account.post(f"/auth/app-portal-access/{app.uid}", access)["url"])
        return name in words(portal.get("event-types"))

    account.post("/event-type", {"name": name, "description": "", "featureFlag": "beta"})
    assert [is_offered(), is_offered(featureFlags=["Beta"]), is_offered(featureFlags=["beta"])] == [
        False,
        False,
        True,
    ]
    account.delete(f"/event-type/{name}")
    assert (is_offered(featureFlags=["beta"]), account.get(f"/event-type/{name}")["archived"]) == (
        False,
        True,
    )
    account.post("/event-type", {"name": name, "description": "Back"}, expect=201)
    account.post("/event-type", {"name": name, "description": "Twice"}, expect=409)
    assert is_offered()


@ONE_DATABASE
def test_types_are_imported_from_openapi(start_stack):
    account = App(start_stack(workers=0)).account
    account.post("/event-type", {"name": "old", "description": ""})
    for options, listed in [
        ({"dryRun": True, "replaceAll": True}, ["old"]),
        ({}, ["old", "pet.new"]),
        ({"replaceAll": True}, ["pet.new"]),
    ]:
        assert account.post("/event-type/import/openapi", {"specRaw": SPEC, **options})["data"][
            "modified"
        ] == ["pet.new"]
        assert [each["name"] for each in account.get("/event-type")["data"]] == listed
    made = account.get("/event-type/pet.new")
    schema = made["schemas"]["1"]
    assert (made["groupName"], schema["examples"]) == ("Pets", [{"name": "Rex", "born": "2020-01-31"}])
    assert (schema["properties"]["owner"], sorted(schema["definitions"])) == (
        {"$ref": "#/definitions/Owner"},
        ["Owner", "Pet"],
    )
