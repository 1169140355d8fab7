"""Serves the OpenAPI document, and the same as a page that needs no script and no other host."""

import json
import re
from functools import cache

from flask import Blueprint, Response, render_template
from markupsafe import Markup, escape

from dispatcher.common.settings import Settings
from dispatcher.contract.causes import CAUSES
from dispatcher.contract.error_codes import ERROR_CODES
from dispatcher.contract.verdict_codes import VERDICT_CODES
from dispatcher.web.api import examples, openapi
from dispatcher.web.api.openapi import Schema
from dispatcher.web.context import services

blueprint = Blueprint(
    "reference", __name__, template_folder="templates", static_folder="static", static_url_path="/docs/static"
)
_document = cache(openapi.document)


@blueprint.get("/openapi.json")
def specification() -> Response:
    return Response(json.dumps(_document(services().settings.public_url)), content_type="application/json")


@blueprint.get("/docs")
def page() -> Response:
    policy = "default-src 'none'; style-src 'self'; img-src data:"
    return Response(_html(services().settings), headers={"Content-Security-Policy": policy})


@cache
def _html(settings: Settings) -> str:
    """It needs no key, and takes as long to render as fifty rejections."""
    spec = _document(settings.public_url)
    return render_template(
        "api_reference.html",
        spec=spec,
        operations={
            details["operationId"]: (method, path, details)
            for path, methods in spec["paths"].items()
            for method, details in methods.items()
        },
        has_transformations=settings.transformations,
        errors=ERROR_CODES,
        verdicts=VERDICT_CODES,
        causes=CAUSES,
        examples=examples.load(),
        sections=examples.sections(),
        commands=examples.commands,
        as_json=_as_json,
        prose=_prose,
        type_of=_type_of,
        rules_of=_rules_of,
    )


def _as_json(example: object) -> str:
    """An example that is text is a CSV file."""
    return example if isinstance(example, str) else json.dumps(example, indent=2, ensure_ascii=False)


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _type_of(schema: Schema) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#type-{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(dict.fromkeys(map(_type_of, schema["anyOf"])))
    if "enum" in schema:
        return Markup(", ").join(Markup("<code>{}</code>").format(each) for each in schema["enum"])
    if schema.get("type") == "array":
        return Markup("list of ") + _type_of(schema.get("items", {}))
    return escape("time" if schema.get("format") == "date-time" else schema.get("type", "any JSON"))


def _rules_of(schema: Schema) -> str:
    """A field's description, limits and default, in sentences."""
    rules = [schema["description"]] if "description" in schema else []
    if not "".join(rules).partition("Default: ")[0] and "minimum" in schema and "maximum" in schema:
        rules.append(f"From {schema['minimum']} to {schema['maximum']}.")
    if "maxItems" in schema:
        rules.append(f"Up to {schema['maxItems']} items.")
    rules += map(_rules_of, schema.get("anyOf", [schema["items"]] if "items" in schema else []))
    if schema.get("default") not in (None, ""):
        rules.append(f"Default: `{json.dumps(schema['default'])}`.")
    return " ".join(filter(None, rules))
