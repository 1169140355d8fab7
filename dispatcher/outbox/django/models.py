from django.db import models

from dispatcher.outbox.django.fields import InsertedAt
from dispatcher.outbox.transactions import NAME


class OutboxRow(models.Model):  # type: ignore[misc]
    """The table that `outbox.table` declares. Write to it with `outbox.emit`, which checks the event."""

    position = models.BigAutoField(primary_key=True)
    id = models.CharField(max_length=64)
    event = models.TextField()
    created_at = InsertedAt(auto_now_add=True)
    rejection = models.TextField(null=True, blank=True)

    class Meta:
        db_table = NAME
        indexes = [
            models.Index(fields=["position"], name=f"{NAME}_waiting", condition=models.Q(rejection=None))
        ]
