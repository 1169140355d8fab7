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

from dispatcher.base.errors import Misconfigured
from dispatcher.base.settings import Settings

_DATABASE = "dispatcher.db"
_LONGEST_SOCKET_PATH = 100


def create_folder(settings: Settings) -> Path:
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misconfigured(f"cannot be created: {error}", field="DISPATCHER_DATA_DIR") from None
    return settings.data_dir.resolve()


def completed(settings: Settings) -> Settings:
    """Fills in what is not set from the data folder."""
    folder = settings.data_dir.resolve()
    sqlite = URL.create("sqlite", database=str(folder / _DATABASE)).render_as_string()
    return with_secret_key(
        replace(
            settings,
            database_url=settings.database_url or sqlite,
            redis_url=settings.redis_url or f"unix://{quote(str(redis_socket(folder)))}",
        )
    )


def existing(settings: Settings) -> Settings:
    """For the operator's tools, which must not start a second, empty installation by mistake."""
    if settings.database_url is None and not (settings.data_dir / _DATABASE).exists():
        raise Misconfigured(
            f"There is no database in {settings.data_dir}. Run `dispatcher serve` first,"
            " or set DISPATCHER_DATA_DIR or DATABASE_URL."
        )
    return completed(settings)


def with_secret_key(settings: Settings) -> Settings:
    """With SQLite everything is on one disk, so the key can be generated there."""
    if settings.secret_keys or not (settings.database_url or "").startswith("sqlite"):
        return settings
    path = create_folder(settings) / "secret-key"
    if not path.exists():
        # Linked into place, so that processes that start together agree on one whole key.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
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
