"""A request to copy and its answer, for each route. A test runs them in the order of `static/examples.json`.

An example has a `url`, perhaps a `body`, and the `answer`. An id in the URL is a shell variable. It may have:

- `keep`: shell variables to set, each with a jq path into the answer
- `before`: requests that make what it needs, each with its `method`
- `for_each`: the URL of a list, for each of whose items it runs, with the id in `$ID`
- `key`: the variable that holds its key, if that is not `KEY`
- `shell_body`: the body with shell variables in it, which the OpenAPI document could not use
- `note`: a sentence to show above it
- `needs_transformations`: whether to leave it out where they are off
"""

import json
import re
import shlex
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

Example = dict[str, Any]

FILE = Path(__file__).with_name("static") / "examples.json"


@cache
def sections() -> dict[str, dict[str, Example]]:
    """By heading, then by operation."""
    return dict(json.loads(FILE.read_text()))


def load() -> dict[str, Example]:
    return {name: example for section in sections().values() for name, example in section.items()}


def commands(method: str, server_url: str, example: Example, *, needs_key: bool = True) -> str:
    request = _curl(method, server_url, example, needs_key=needs_key)
    if "keep" in example:
        kept = [f"{name}=$(jq -r '{path}' <<<\"$ANSWER\")" for name, path in example["keep"].items()]
        request = "\n".join([f"ANSWER=$({request})", 'jq . <<<"$ANSWER"', *kept])
    if "for_each" in example:
        listing = _curl("GET", server_url, {"url": example["for_each"]})
        request = f"for ID in $({listing} | jq -r '.data[].id')\ndo\n{textwrap.indent(request, '  ')}\ndone"
    before = [commands(each["method"], server_url, each) for each in example.get("before", ())]
    return "\n\n".join([*before, request])


def _curl(method: str, server_url: str, example: Example, *, needs_key: bool = True) -> str:
    parts = ["curl -sS" + f" -X {method}" * (method != "GET") + f' "{server_url}{example["url"]}"']
    parts += [f'-H "Authorization: Bearer ${example.get("key", "KEY")}"'] * needs_key
    if body := example.get("shell_body", example.get("body")):
        # A variable stands outside the single quotes.
        parts.append("-d " + re.sub(r"\$[A-Z_]+", "'\"\\g<0>\"'", shlex.quote(json.dumps(body))))
    return " \\\n  ".join(parts)
