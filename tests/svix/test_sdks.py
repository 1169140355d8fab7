"""Programs that were written for Svix, given only our URL and a key."""

import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.integration import ONE_DATABASE
from tests.support.processes import ROOT
from tests.support.sink import Answer

PROGRAMS, INSTALLED = Path(__file__).with_name("programs"), ROOT / ".tools" / "languages"


def echo(request):
    theirs = [request.headers[f"svix-{name}"].encode() for name in ("id", "timestamp", "signature")]
    return Answer(200, b"|".join([*theirs, request.body]))


@pytest.fixture
def tour(stack, sink):
    def run(*command, **options):
        arguments = [stack.url, stack.api.key, sink.hook(404, echo).url, f"tour-{uuid.uuid4().hex}"]
        ran = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=150, **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run


# Only `scripts/test --all` installs the older SDK.
@pytest.mark.parametrize(
    ("major", "path"), [pytest.param(1, ROOT / ".tools" / "oldest", marks=pytest.mark.slow), (2, "")]
)
@pytest.mark.slow
def test_python(tour, major, path):
    assert tour(sys.executable, PROGRAMS / "tour.py", env={"PYTHONPATH": path}).startswith(
        f"Toured with {major}."
    )


@pytest.mark.other_language
@ONE_DATABASE
@pytest.mark.parametrize(
    ("program", "command"),
    [("tour.mjs", "node"), ("tour.go", "go run -mod=mod"), ("Tour.java", "java -ea -cp jars/*")],
)
def test_other_languages(tour, program, command):
    shutil.copy(PROGRAMS / program, INSTALLED)
    assert tour(*command.split(), program, cwd=INSTALLED) == "Toured\n"
