import json
import shutil

import pytest

from tests.integration import ONE_DATABASE
from tests.integration.installing import run
from tests.languages.test_languages import INSTALLED
from tests.support.processes import ROOT, environment

# A compiler that took any value would pass the example too.
CHECKS = """
import type { components } from "./dispatcher.js";
import type { webhooks } from "./catalog.js";

// @ts-expect-error: an event needs a customer.
export const event: components["schemas"]["NewEvent"] = { type: "a", data: 1 };

type Packed = webhooks["order.packed"]["post"]["requestBody"]["content"]["application/json"];
export const weight = (body: Packed): number => body.data.box.grams;
// @ts-expect-error: it is a number.
export const wrong = (body: Packed): string => body.data.box.grams;
"""
BOX = {"type": "object", "required": ["grams"], "properties": {"grams": {"type": "integer"}}}
PACKED = {
    "type": "object",
    "required": ["box"],
    "properties": {"box": {"$ref": "#/$defs/box"}},
    "$defs": {"box": BOX},
}


@pytest.mark.other_language
@ONE_DATABASE
def test_the_example_compiles_strictly_then_emits_and_lists(start_stack, tmp_path):
    api = start_stack(workers=0).api
    api.call("PUT", "/v1/event-types/order.packed", {"schema": PACKED})
    unwanted = shutil.ignore_patterns("node_modules", "build")
    folder = shutil.copytree(ROOT / "examples/typescript", tmp_path / "example", ignore=unwanted)
    (folder / "node_modules").symlink_to(INSTALLED / "node_modules")
    (folder / "checks.ts").write_text(CHECKS)
    programs = folder / "node_modules/.bin"
    for name, path in (("dispatcher", "/openapi.json"), ("catalog", "/v1/catalog/openapi.json")):
        (folder / f"{name}.json").write_text(json.dumps(api.get(path)))
        run(programs / "openapi-typescript", f"{name}.json", "--output", f"{name}.ts", cwd=folder)
    run(programs / "tsc", cwd=folder)

    env = environment(DISPATCHER_URL=api.url, DISPATCHER_CLIENT_KEY=api.key)
    listed = run("node", "build/orders.js", "acme", cwd=folder, env=env).splitlines()
    stored = api.every("/v1/events", customer="acme")
    assert len(stored) == 3
    assert listed == [f"{each['id']} order.placed {each['idempotency_key']}" for each in stored]
