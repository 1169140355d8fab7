"""What `serve` and the other commands leave on disk and in their output."""

import os
import pty
import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.api import Api
from tests.support.processes import DISPATCHER, Process, environment, free_port, run_cli


@pytest.fixture
def project(tmp_path):
    """A folder in which everyone may read whatever is not made private on purpose."""
    before, folder = os.umask(0o022), tmp_path / "project"
    folder.mkdir()
    yield folder
    os.umask(before)


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def added(project):
    """What git would commit."""
    git(project, "init")
    git(project, "add", ".")
    return set(git(project, "ls-files").split())


def readable_by_others(folder):
    return {each.name for each in folder.iterdir() if not each.is_dir() and each.stat().st_mode & 0o077}


def serving(project, log="log", **settings):
    env = environment(PORT=(port := free_port()), **settings)
    serve = Process([*DISPATCHER, "serve"], project.parent / log, env=env, cwd=project)
    serve.url = f"http://127.0.0.1:{port}"
    return serve


@pytest.mark.slow
def test_a_folder_made_beforehand_is_private_and_the_key_stays_out_of_the_log(project):
    (folder := project / "Ann's данные").mkdir()
    with serving(project, DISPATCHER_DATA_DIR=folder) as serve:
        curl = serve.wait_until(lambda: re.search(r"curl .*\n", serve.output))[0]
        assert "dsk_" not in serve.output
        assert str(folder / "admin-key") in serve.output
        Api(serve.url, (folder / "admin-key").read_text().strip()).get("/v1/keys")
        pasted = subprocess.run(
            ["sh", "-c", curl], capture_output=True, text=True, env={"PATH": os.environ["PATH"]}
        )
        assert '"type":"invoice.paid"' in pasted.stdout
        assert {"dispatcher.db-wal", "dispatcher.db-shm", "redis.log"} < set(os.listdir(folder))
        assert readable_by_others(folder) <= {".gitignore"}
        assert added(project) == set()


@pytest.mark.slow
def test_a_terminal_gets_the_key_and_no_file_does(project):
    screen, terminal = pty.openpty()
    env = environment(PORT=free_port())
    with subprocess.Popen([*DISPATCHER, "serve"], stdout=terminal, env=env, cwd=project) as serve:
        os.close(terminal)
        try:
            with open(screen) as shown:
                assert "dsk_" in next(line for line in shown if "first API key" in line)
        finally:
            serve.send_signal(signal.SIGTERM)
    assert not (project / "dispatcher-data" / "admin-key").exists()
    assert added(project) == set()


def test_files_that_an_earlier_release_left_open_are_closed_by_any_command(project):
    (folder := project / "dispatcher-data").mkdir()
    run_cli("migrate", env=environment(DATABASE_URL=f"sqlite:///{folder}/dispatcher.db"), check=True)
    with closing(sqlite3.connect(folder / "dispatcher.db")) as running:
        running.execute("SELECT * FROM webhook_state")
        for name in ("dispatcher.db", "dispatcher.db-wal", "dispatcher.db-shm", "inbox.db", "redis.log"):
            if not (folder / name).exists():
                (folder / name).touch()
            (folder / name).chmod(0o644)
        run_cli("keys", "list", env=environment(), cwd=project, check=True)
        assert readable_by_others(folder) <= {".gitignore"}
        assert "*" in (folder / ".gitignore").read_text().split()


@pytest.mark.parametrize("ignored", [None, b"caf\xe9.txt\r\nnode_modules"])
@pytest.mark.slow
def test_a_project_that_is_its_own_data_folder_keeps_its_files_as_they_are(project, ignored):
    (project / "app.py").touch()
    if ignored:
        (project / ".gitignore").write_bytes(ignored)
    with serving(project, DISPATCHER_DATA_DIR=".") as serve:
        serve.wait_until(lambda: "curl" in serve.output)
        assert added(project) == readable_by_others(project) == {"app.py", ".gitignore"}
    written = (project / ".gitignore").read_bytes()
    assert written.startswith(ignored + b"\n" if ignored else b"")
    assert project.stat().st_mode & 0o777 == 0o755
    run_cli("keys", "list", env=environment(DISPATCHER_DATA_DIR="."), cwd=project, check=True)
    assert (project / ".gitignore").read_bytes() == written


@pytest.mark.slow
def test_a_sqlite_file_elsewhere_is_private_unless_it_was_shared_with_a_group(project):
    database = project / "hooks.db"
    env = environment(DATABASE_URL=f"sqlite:///{database}")
    for before, after in [(None, 0o600), (0o644, 0o600), (0o660, 0o660), (0o664, 0o660)]:
        if before:
            database.chmod(before)
        run_cli("migrate", env=env, check=True)
        assert database.stat().st_mode & 0o777 == after


@pytest.mark.slow
def test_the_demo_keeps_its_credentials_out_of_a_log_and_out_of_git(project):
    env, folder = environment(PORT=free_port()), project / "dispatcher-demo"
    folder.mkdir()
    with Process([*DISPATCHER, "demo", "--minutes=0"], project.parent / "log", env=env, cwd=project) as demo:
        demo.wait_until(lambda: "curl" in demo.output)
        assert not re.search("dsk_|token=|Password", demo.output)
        assert {"inbox.db", "dispatcher.db"} < set(os.listdir(folder))
        assert readable_by_others(folder) <= {".gitignore"}
        assert added(project) == set()
