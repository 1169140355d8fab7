import re
import subprocess
import sys

from tests.support.processes import ROOT


def test_a_short_game_day_loses_nothing(backend):
    command = [sys.executable, "-m", "bench.gameday", "--short", "--database", backend]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"events acknowledged +1,000\n", result.stdout)
