"""A request to copy and its answer, for each route. `static/examples.json` has them, and a test runs them."""

import json
import shlex
from functools import cache
from pathlib import Path
from typing import Any

FILE = Path(__file__).with_name("static") / "examples.json"


@cache
def load() -> dict[str, dict[str, Any]]:
    """By operation: `url`, perhaps `body`, and the `answer`. An id in the URL is a shell variable."""
    return dict(json.loads(FILE.read_text()))


def command(method: str, server_url: str, example: dict[str, Any], *, needs_key: bool = True) -> str:
    parts = [("curl" if method == "GET" else f"curl -X {method}") + f' "{server_url}{example["url"]}"']
    parts += ['-H "Authorization: Bearer $KEY"'] * needs_key
    parts += [f"-d {shlex.quote(json.dumps(example['body']))}"] if "body" in example else []
    return " \\\n  ".join(parts)
