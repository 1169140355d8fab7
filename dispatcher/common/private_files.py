"""Keeps files that hold secrets or payloads from the machine's other users."""

import stat
import threading
from contextlib import suppress
from pathlib import Path

_OWNER_ONLY = 0o600
# Closing a file drops this process's locks on it, so SQLite must not open one that is being created.
_creating = threading.Lock()


def write(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # An old one may be readable, or be open in another's process.
    path.touch(_OWNER_ONLY, exist_ok=False)
    path.write_text(text, "utf-8")


def restrict(path: Path) -> None:
    """If everyone has access. A group that may write keeps its access. Another user's file stays."""
    with suppress(FileNotFoundError, PermissionError):
        if (mode := path.stat().st_mode) & stat.S_IRWXO and stat.S_ISREG(mode):
            path.chmod(mode & (stat.S_IRWXU | (stat.S_IRWXG if mode & stat.S_IWGRP else 0)))


def prepare_sqlite(path: Path) -> None:
    """SQLite gives a new WAL or SHM file the database's mode. It also reports a path that cannot be used."""
    with _creating, suppress(OSError):
        if not path.exists():
            path.touch(_OWNER_ONLY, exist_ok=False)
        for suffix in ("", "-wal", "-shm"):
            restrict(Path(f"{path}{suffix}"))
