"""The released commits' own code, taken from git's history."""

import subprocess
import sys

from tests.support.processes import ROOT

COMMIT, LATEST = "07e404e", "1f23e8f"
# Run these in the folder that `export` has filled.
COMMAND = [sys.executable, "-c", "from dispatcher.cli import main; main()"]
# As if it had been running since before a migration.
ON_NEWER_TABLES = [
    *COMMAND[:-1],
    "from gevent import monkey; monkey.patch_all(); from dispatcher.db import migrate;"
    f" migrate.require_current = lambda *_: None; {COMMAND[-1]}",
]


def export(folder, commit=COMMIT):
    """Afterwards `import dispatcher` finds the released code in `folder`."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This needs the commit {commit}: run `git fetch --unshallow`."
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    for name in ("web", "migrations") if commit == COMMIT else ():
        (folder / name).rename(folder / "dispatcher" / name)
    return folder
