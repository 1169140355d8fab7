"""django-webhook on Celery and PostgreSQL. Run as a module, it enqueues the work."""

import os
import sys
import warnings
from urllib.parse import urlsplit

import django
from celery import Celery, signals
from django.conf import settings
from django.core.management import call_command
from django.db import connections

warnings.filterwarnings("ignore", "Accessing the database during app initialization")
IS_GEVENT = "gevent" in sys.argv
database = urlsplit(os.environ["DATABASE_URL"])
settings.configure(
    INSTALLED_APPS=["django_webhook"],
    USE_TZ=True,
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": database.path[1:],
            "USER": database.username,
            "HOST": database.hostname,
            "PORT": database.port,
            # Each gevent task is a new greenlet, which could not reuse a connection without a pool.
            **({"OPTIONS": {"pool": {"max_size": 20}}} if IS_GEVENT else {"CONN_MAX_AGE": None}),
        }
    },
)

app = Celery(broker=os.environ["REDIS_URL"], include=["django_webhook.tasks"])
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=16)
app.set_default()
django.setup()  # After the app, since the tasks attach themselves to the current one.
connections.close_all()  # Setup opens one, which the prefork pool's children would share.
signals.worker_ready.connect(lambda **_: print("ready.", file=sys.__stdout__), weak=False)
if IS_GEVENT:
    signals.task_postrun.connect(lambda **_: connections.close_all(), weak=False)


def enqueue(count: int, body: str, urls: list[str]) -> None:
    from django_webhook.models import Webhook, WebhookSecret
    from django_webhook.tasks import fire_webhook

    call_command("migrate", verbosity=0)
    webhooks = [Webhook.objects.get_or_create(url=url)[0] for url in urls]
    for webhook in webhooks:
        WebhookSecret.objects.get_or_create(webhook=webhook, token="k" * 32)
    for n in range(count):
        fire_webhook.apply_async((webhooks[n % len(webhooks)].id, body), queue="held", argsrepr="")


if __name__ == "__main__":
    enqueue(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
