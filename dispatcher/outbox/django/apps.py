from django.apps import AppConfig


class OutboxConfig(AppConfig):  # type: ignore[misc]
    name = "dispatcher.outbox.django"
    label = "webhook_outbox"
    verbose_name = "Webhook outbox"
