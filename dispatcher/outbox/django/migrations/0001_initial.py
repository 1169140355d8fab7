from django.db import migrations, models

from dispatcher.outbox.django.fields import InsertedAt


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True
    operations = [
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.CharField(max_length=64)),
                ("event", models.TextField()),
                ("created_at", InsertedAt(auto_now_add=True)),
                ("rejection", models.TextField(null=True, blank=True)),
            ],
            options={
                "db_table": "webhook_outbox",
                "indexes": [
                    models.Index(
                        fields=["position"], name="webhook_outbox_waiting", condition=models.Q(rejection=None)
                    )
                ],
            },
        )
    ]
