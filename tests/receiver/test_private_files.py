"""The inbox holds whole payloads, so neither git nor another user of the machine gets it."""

import subprocess

import pytest

from tests.receiver import providers


@pytest.mark.parametrize("is_made_beforehand", [False, True])
@pytest.mark.slow
def test_the_inbox_is_kept_from_git_and_from_other_users(lite, tmp_path, is_made_beforehand):
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    folder = project / "data"
    if is_made_beforehand:
        folder.mkdir(mode=0o755)
        (folder / "inbox.db").touch(mode=0o644)
    lite.database_url = None
    lite.rebuild(DISPATCHER_DATA_DIR=folder, DATABASE_URL="")
    assert lite.post(providers.standard()).status_code == 200
    modes = {each.name: each.stat().st_mode & 0o777 for each in folder.glob("inbox.db*")}
    assert modes == dict.fromkeys(["inbox.db", "inbox.db-wal", "inbox.db-shm"], 0o600)
    assert subprocess.check_output(["git", "add", "--dry-run", "."], cwd=project) == b""
