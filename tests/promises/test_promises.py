"""What releases have documented or shipped stays as it is."""

import hashlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration import ONE_DATABASE
from tests.promises import surface
from tests.support.processes import ROOT, environment

HERE = Path(__file__).parent


def test_released_names_flags_settings_and_routes_remain():
    released, now = set((HERE / "surface.txt").read_text().splitlines()), set(surface.everything())
    # What was required may have become optional, but nothing that existed may ask for more.
    assert {line for line in released - now if not line.endswith("is required")} == set()
    required = {line for line in now - released if line.endswith("is required")}
    assert {line for line in required if line.partition("(")[0] in released} == set()


def digest(path):
    """Without the imports, which follow the modules when those move."""
    text = re.sub(r"(?m)^(from \S+ )?import (\([^)]*\)|.*)\n", "", path.read_text())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_released_migrations_are_unchanged():
    released = dict(line.split() for line in (HERE / "migrations.txt").read_text().splitlines())
    assert {name: digest(ROOT / "migrations" / name) for name in released} == released


@ONE_DATABASE
@pytest.mark.slow
def test_a_program_that_was_written_for_the_first_release_works(start_stack, sink):
    stack, good = start_stack(), sink.hook()
    command = [sys.executable, HERE / "product.py", good.url, sink.hook(400).url, sink.hook().url]
    env = environment(DISPATCHER_URL=stack.url, DISPATCHER_CLIENT_KEY=stack.api.key)
    subprocess.run(command, env=env, check=True)
    assert good.requests[0].body == b'{"n": 1.10}'
