"""The settings that only the receiver has, and those that it shares with the sender."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dispatcher.common.settings import BASE64_SECRET, Settings, load, number, secret_list, setting


@dataclass(frozen=True)
class InboxSettings:
    retention_days: float = setting("DISPATCHER_INBOX_RETENTION_DAYS", 90.0, number(0.000001, 36500))
    handler_timeout: float = setting("DISPATCHER_HANDLER_TIMEOUT", 300.0, number(0.1, 86400))
    forward_secrets: tuple[str, ...] = setting(
        "DISPATCHER_FORWARD_SECRETS", (), partial(secret_list, form=BASE64_SECRET), secret=True
    )

    @classmethod
    def from_env(cls) -> "InboxSettings":
        return cls(**load(cls, os.environ))


def shared_settings() -> Settings:
    """Inside someone else's app, `PORT` and `REDIS_URL` are that app's own business."""
    ours = ("DISPATCHER_", "DATABASE_URL")
    return Settings.from_env({name: value for name, value in os.environ.items() if name.startswith(ours)})


def inbox_file(settings: Settings) -> Path:
    return settings.data_dir.absolute() / "inbox.db"
