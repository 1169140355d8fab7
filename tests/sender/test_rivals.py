"""The comparison with other products, of which only our own side can run here."""

import re
import subprocess
import sys

import pytest

from bench.rivals.search import LONG_STEP, highest_rate
from tests.support.processes import ROOT


@pytest.mark.timeout(400)
def test_our_side_of_the_comparison_runs():
    command = [sys.executable, "-m", "bench", "rivals", "--scale", "0.001", "--runs", "1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = dict(re.findall(r"^\| (.+?) \| (.+?) \|", result.stdout, re.MULTILINE))
    assert rows["Svix"].startswith("not measured")
    assert rows["Outpost"].startswith("not measured")
    assert sum(work.endswith(": ours") for work in rows) == 9
    assert re.fullmatch(r"0 of [1-9]\d* acknowledged", rows["events lost when Redis is wiped: ours"])


@pytest.mark.parametrize("capacity", [12, 150, 333, 799, 2600])
def test_the_search_is_not_fooled_by_short_steps(capacity):
    def holds(rate, seconds):
        return rate <= capacity * (1 if seconds == LONG_STEP else 1.4)

    assert 0.93 * capacity <= highest_rate(holds, 20_000) <= capacity


def test_the_search_ends_when_everything_holds_and_when_nothing_does():
    assert highest_rate(lambda *_: True, 1000) == 1000
    assert highest_rate(lambda *_: False, 1000) == 0
