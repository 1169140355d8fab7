"""The data folder, which stands in for DATABASE_URL, REDIS_URL and the secret key on one machine."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL

from dispatcher.common import private_files
from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings

_DATABASE = "dispatcher.db"
_ADMIN_KEY = "admin-key"
_FILES = (f"{_DATABASE}*", "inbox.db*", "secret-key*", _ADMIN_KEY, "redis.log", "redis.sock", "serve.lock")
_LONGEST_SOCKET_PATH = 100


def create_folder(settings: Settings, *more_files: str) -> Path:
    """Keeps our files in it, and those that match `more_files`, from git and from other users."""
    folder, patterns = settings.data_dir.resolve(), (*_FILES, *more_files)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = {path for pattern in patterns for path in folder.glob(pattern)}
        for path in ours:
            private_files.restrict(path)
        if os.access(folder, os.W_OK):
            # It may be the user's own project, whose other files git must go on seeing.
            is_shared = folder == Path.cwd() or not ours.issuperset(folder.iterdir())
            _ignore_in_git(folder, [f"/{each}" for each in patterns] if is_shared else ["*"])
    except OSError as error:
        raise Misconfigured(f"cannot be created: {error}", field="DISPATCHER_DATA_DIR") from None
    return folder


def _ignore_in_git(folder: Path, rules: list[str]) -> None:
    path = folder / ".gitignore"
    present = path.read_text(errors="replace").splitlines() if path.exists() else []
    if "*" not in present and (missing := [each for each in rules if each not in present]):
        with path.open("a") as file:
            print(*[""] * bool(present), "# The dispatcher's keys and data", *missing, sep="\n", file=file)


def save_admin_key(settings: Settings, key: str) -> Path:
    path = create_folder(settings) / _ADMIN_KEY
    try:
        private_files.write(path, f"{key}\n")
    except OSError as error:
        raise Misconfigured(f"cannot hold the admin key: {error}", field="DISPATCHER_DATA_DIR") from None
    return path


def completed(settings: Settings) -> Settings:
    """Fills in what is not set from the data folder."""
    return with_secret_key(_with_urls(settings))


def _with_urls(settings: Settings) -> Settings:
    folder = settings.data_dir.resolve()
    sqlite = URL.create("sqlite", database=str(folder / _DATABASE)).render_as_string()
    return replace(
        settings,
        database_url=settings.database_url or sqlite,
        redis_url=settings.redis_url or f"unix://{quote(str(redis_socket(folder)))}",
    )


def existing(settings: Settings, *, may_make_key: bool = True) -> Settings:
    """For the operator's tools, which must not start a second, empty installation by mistake."""
    if settings.database_url is None and not (settings.data_dir / _DATABASE).exists():
        raise Misconfigured(
            f"There is no database in {settings.data_dir}. Run `dispatcher serve` first,"
            " or set DISPATCHER_DATA_DIR or DATABASE_URL."
        )
    has_key = (settings.data_dir / "secret-key").exists()
    return completed(settings) if may_make_key or has_key else _with_urls(settings)


def with_secret_key(settings: Settings) -> Settings:
    """With SQLite everything is on one disk, so the key can be generated there."""
    if settings.secret_keys or not (settings.database_url or "").startswith("sqlite"):
        return settings
    path = create_folder(settings) / "secret-key"
    if not path.exists():
        # Linked into place, so that processes that start together agree on one whole key.
        with tempfile.NamedTemporaryFile("w", prefix=path.name, dir=path.parent) as draft:
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return replace(settings, secret_keys=(path.read_text().strip(),))


def redis_socket(folder: Path) -> Path:
    """In the data folder, unless that path is too long for a socket."""
    path = folder / "redis.sock"
    if len(bytes(path)) <= _LONGEST_SOCKET_PATH:
        return path
    return Path("/tmp", f"dispatcher-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}", path.name)
