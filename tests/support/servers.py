"""Real PostgreSQL and Redis servers on free loopback ports."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
import redis

from tests.support.processes import Process, free_port
from tests.support.waiting import wait_for


class Postgres:
    def __init__(self, *settings, standby_of=None):
        self.folder = Path(tempfile.mkdtemp(prefix="dispatcher-postgres-"))
        self.port = free_port()
        programs = Path(shutil.which("initdb")).resolve().parent
        owner = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root, and `nobody` may not reach into root's folders.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            if subprocess.run(["test", "-x", programs / "initdb"], **owner).returncode:
                programs = shutil.copytree(programs.parent, self.folder / "install", symlinks=True) / "bin"
        data = self.folder / "data"
        making = [programs / "initdb", "-A", "trust", "-E", "UTF8"]
        if standby_of:
            making = [
                programs / "pg_basebackup",
                "-h",
                "127.0.0.1",
                "-p",
                str(standby_of.port),
                "-R",
                "-c",
                "fast",
            ]
        making += ["-D", data, "-U", "postgres", "--no-sync"]
        subprocess.run(making, check=True, capture_output=True, cwd=self.folder, **owner)
        options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *settings]
        command = [programs / "postgres", "-D", data, "-p", self.port, *(f"--{each}" for each in options)]
        self.process = Process(command, self.folder / "log", cwd=self.folder, **owner)
        self.process.wait_until(self._answers)

    def url(self, name="postgres"):
        return f"postgres://postgres@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self, copy_of="template1"):
        """`copy_of` is a database's name or URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2]}")
        return self.url(name)

    def stop(self):
        """As in a crash: no checkpoint, and connections are cut."""
        self.process.stop(signal.SIGQUIT)

    def start(self):
        self.process.start()
        self.process.wait_until(self._answers)

    def _answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Redis:
    """Keeps nothing across a restart but the snapshot that `client.save()` wrote, if any."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=None)
        self.snapshot = Path(folder) / "dump.rdb"
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        command = [
            program,
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--dir",
            folder,
            *options,
        ]
        self.process = Process(command, Path(folder) / "redis.log")
        self.wait_until_up()

    @property
    def primaries(self):
        return [self]

    def stop(self):
        self.process.kill()

    def start(self):
        self.process.start()
        self.wait_until_up()

    def wait_until_up(self):
        self.process.wait_until(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def send_until_accepted(client, *command):
    """For commands that Redis refuses while it is busy with something that ends by itself."""

    def is_accepted():
        with suppress(redis.ResponseError):
            return client.execute_command(*command)

    wait_for(is_accepted)
