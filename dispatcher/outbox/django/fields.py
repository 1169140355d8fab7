"""The migration names this module, so it must keep importing."""

from typing import Any

from django.db import models


class InsertedAt(models.DateTimeField):  # type: ignore[misc]
    """The database fills it in, so that plain SQL can leave it out. `db_default` would need Django 5."""

    def db_type_suffix(self, connection: Any) -> str:
        return "DEFAULT CURRENT_TIMESTAMP"
