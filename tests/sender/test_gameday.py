import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("postgresql", ["--no-broker"]),
        pytest.param("postgresql", ["--no-broker", "--pgbouncer", "--sentinel"], marks=pytest.mark.pooler),
        pytest.param("sqlite", ["--cluster"], marks=pytest.mark.broker),
    ],
    indirect=["backend"],
)
def test_a_short_game_day_loses_nothing(backend, options):
    command = [sys.executable, "-m", "bench.gameday", "--short", "--database", backend, *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"events acknowledged +1,000\n", result.stdout)
    assert re.search(r"attempts in usage +1,\d{3}\nwrong in usage +0\n", result.stdout)
    assert len(re.findall(r"commands on primary", result.stdout)) == 3 * ("--cluster" in options)
    assert bool(re.search(r"out of connections: .* [1-9]\d* of ours were taken", result.stdout)) == (
        backend == "postgresql"
    )
