"""The inbox's database, which creates its tables when it is first used."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from sqlalchemy import URL, Connection

from dispatcher.common import data_folder
from dispatcher.common.settings import Settings
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.receiver.settings import inbox_file


class InboxDatabase(Database):
    """Nothing connects or is created before then, so an app can be imported while its database is down."""

    def __init__(self, url: str | None, settings: Settings, *, is_prepared: bool = False) -> None:
        url = url or settings.database_url
        self._is_in_data_folder = not url
        # The app may change its working folder before the first use.
        self._settings = replace(settings, data_dir=settings.data_dir.absolute())
        url = url or URL.create("sqlite", database=str(inbox_file(settings))).render_as_string()
        super().__init__(url, connections=settings.database_connections)
        self._is_prepared = is_prepared
        self._preparing = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.prepare()
        with super().read() as connection:
            yield connection

    @contextmanager
    def write(self, *, short_lock_timeout: bool = False) -> Iterator[Connection]:
        self.prepare()
        with super().write(short_lock_timeout=short_lock_timeout) as connection:
            yield connection

    def prepare(self) -> None:
        with self._preparing:
            if self._is_prepared:
                return
            if self._is_in_data_folder:
                data_folder.create_folder(self._settings)
            with closing(Database(self.url.render_as_string(hide_password=False))) as plain:
                migrate.upgrade(plain, "receiver")
            self._is_prepared = True
