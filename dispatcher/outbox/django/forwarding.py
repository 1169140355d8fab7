"""The forwarder's way into the product's database when it runs inside Django."""

from collections.abc import Sequence
from typing import Any

from django import db
from django.db.models import BinaryField, F
from django.db.models.functions import Cast, Length

from dispatcher.outbox.django.models import OutboxRow
from dispatcher.outbox.forwarder import Waiting


class DjangoOutbox:
    outages: tuple[type[Exception], ...] = (db.Error,)

    def __init__(self, alias: str) -> None:
        self._connection = db.connections[alias]
        self._rows = OutboxRow.objects.using(alias).order_by("position")
        # SQLite stores text that is not UTF-8, and reading it as text would fail the whole batch.
        self._event = Cast("event", BinaryField()) if self._connection.vendor == "sqlite" else F("event")

    def sizes(self, limit: int) -> Sequence[tuple[int, int]]:
        return list(self._rows.filter(rejection=None).values_list("position", Length(self._event))[:limit])

    def read(self, positions: Sequence[int]) -> Sequence[Waiting]:
        chosen = self._rows.filter(rejection=None, position__in=positions)
        return [Waiting(*row) for row in chosen.values_list("position", "id", self._event)]

    def delete(self, some: Sequence[Waiting]) -> None:
        self._exactly(some).delete()

    def reject(self, row: Waiting, reason: str) -> None:
        self._exactly([row]).update(rejection=reason)

    def disconnect(self) -> None:
        self._connection.close()

    def list_rejected(self) -> list[dict[str, Any]]:
        return list(self._rows.exclude(rejection=None).values("position", "id", "rejection"))

    def retry_rejected(self, event_ids: Sequence[str]) -> int:
        """Without ids, all of them."""
        rejected = self._rows.exclude(rejection=None)
        return int((rejected.filter(id__in=event_ids) if event_ids else rejected).update(rejection=None))

    def _exactly(self, some: Sequence[Waiting]) -> Any:
        return self._rows.filter(position__in=[row.position for row in some], id__in=[row.id for row in some])
