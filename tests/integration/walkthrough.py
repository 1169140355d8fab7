"""Runs the requests that /docs shows, in the order of the examples' file.

After a change to the API, `python -m tests.integration.walkthrough` writes the answers to that file again.
"""

import html
import json
import re
import subprocess
import tempfile
from pathlib import Path

from dispatcher.web.api import examples
from tests.support.sink import Raw, Sink
from tests.support.stack import Stack
from tests.support.waiting import wait_for

_REFUSAL = Raw([b"HTTP/1.1 404 Not Found\r\ncontent-length: 13\r\n\r\nNo such route"])
_PUBLIC_URL, _CUSTOMERS_URL = "https://webhooks.example.com", "https://acme.example/webhooks"


def answers(folder):
    with Sink() as sink, Stack(f"sqlite:///{folder}/test.db", folder, DISPATCHER_TRANSFORMATIONS=1) as stack:
        hook, page, found = sink.hook(_REFUSAL), stack.api.request("GET", "/docs").text, {}
        variables = {"KEY": stack.api.key}
        for name in examples.load():
            shown = re.search(rf'<article id="{name}">.*?"request">(.*?)</pre>', page, re.DOTALL)[1]
            script = (
                html.unescape(shown)
                .replace("curl ", "curl --silent --fail ")
                .replace(_CUSTOMERS_URL, hook.url)
            )
            text = subprocess.check_output(["bash", "-uc", script], env=stack.env | variables, text=True)
            found[name] = json.loads(
                text.replace(hook.url, _CUSTOMERS_URL).replace(stack.url, _PUBLIC_URL) or "null"
            )
            variables |= _ids_after(name, found[name], stack.api)
        return found


def _ids_after(name, answer, api):
    if name == "emit_event":
        [failed] = wait_for(lambda: api.every("/v1/deliveries", status="failed"))
        [attempt] = api.get(f"/v1/deliveries/{failed['id']}")["attempts"]
        return {"EVENT_ID": answer["id"], "DELIVERY_ID": failed["id"], "ATTEMPT_ID": attempt["id"]}
    if name == "test_endpoint":
        return {"POLL_ENDPOINT_ID": api.post("/v1/endpoints", {"customer": "acme", "kind": "poll"})["id"]}
    variable = {
        "create_endpoint": "ENDPOINT_ID",
        "recover_endpoint": "RECOVERY_ID",
        "create_key": "KEY_ID",
    }.get(name)
    return {variable: answer["id"]} if variable else {}


def _shortened(value):
    """Lists keep two items, and nothing is left that looks like a live secret."""
    if isinstance(value, dict):
        return {name: _shortened(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each) for each in value[:2]]
    return re.sub(r"(whsec_|dpl_|dpt_|dsk_|^v1,)\S+", r"\1…", value) if isinstance(value, str) else value


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        found = answers(Path(temporary))
    entries = {name: each | {"answer": _shortened(found[name])} for name, each in examples.load().items()}
    lines = ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in entries.items())
    examples.FILE.write_text(f"{{\n{lines}\n}}\n")
