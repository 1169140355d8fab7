"""Runs the requests that /docs shows, from top to bottom in one shell.

After a change to the API, `python -m tests.integration.walkthrough` records their answers again.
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
_END = "end-of-output"


class Shell(subprocess.Popen):
    """Bash, which starts with only the key. It ends at a refused request or an unset variable."""

    def __init__(self, stack):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        super().__init__(["bash", "-eu"], env=stack.env | {"KEY": stack.api.key}, text=True, **pipes)
        # Unlike `-e`, the signal also ends it from inside a pipe or a `for`.
        self.run('curl() { command curl --fail-with-body "$@" || kill $$; }')

    def run(self, script):
        """Returns what it printed."""
        print(f"{script}\necho; echo {_END}", file=self.stdin, flush=True)
        printed = ""
        while (line := self.stdout.readline()) != f"{_END}\n":
            assert line, printed[-2000:]
            printed += line
        return printed


def commands(stack, hook):
    """By operation, in the page's order, and with the example's endpoint on loopback."""
    page = stack.api.request("GET", "/docs").text
    found = re.findall(r'<article id="(\w+)">(?:(?!</article>).)*?"request">(.*?)</pre>', page, re.DOTALL)
    shown = {name: html.unescape(text).replace(_CUSTOMERS_URL, hook.url) for name, text in found}
    assert set(re.findall(r"://([^:/]+)", "".join(shown.values()))) == {"127.0.0.1"}
    return shown


def answers(folder):
    with (
        Sink() as sink,
        Stack(f"sqlite:///{folder}/test.db", folder, DISPATCHER_TRANSFORMATIONS=1) as stack,
        Shell(stack) as shell,
    ):
        hook, found = sink.hook(_REFUSAL), {}
        for name, script in commands(stack, hook).items():
            printed = shell.run(script).replace(hook.url, _CUSTOMERS_URL).replace(stack.url, _PUBLIC_URL)
            found[name] = _last_answer(printed)
            # So that the next answer is the same in every run. A paused endpoint's deliveries wait.
            if name != "resend_delivery":
                wait_for(lambda: _is_idle(stack.api))
        return found


def _is_idle(api):
    waiting = [each for each in api.every("/v1/deliveries") if "pending" in (each["status"], each["replay"])]
    return all(each["url"].startswith("poll:") for each in waiting)


def _last_answer(printed):
    if printed.startswith("\ufeff"):  # A CSV file.
        return printed[1:].strip()
    answer = None
    while printed := printed.strip():
        answer, end = json.JSONDecoder().raw_decode(printed)
        printed = printed[end:]
    return answer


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
    sections = []
    for title, section in examples.sections().items():
        entries = {name: each | {"answer": _shortened(found[name])} for name, each in section.items()}
        lines = ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in entries.items())
        sections.append(f'"{title}": {{\n{lines}\n}}')
    examples.FILE.write_text("{\n" + ",\n".join(sections) + "\n}\n")
