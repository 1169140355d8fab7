import os
from pathlib import Path

DEBUG = True
SECRET_KEY = "only for this example"
ROOT_URLCONF = "shop.views"
INSTALLED_APPS = ["shop", "dispatcher.outbox.django"]
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True

if "PGDATABASE" in os.environ:  # psycopg reads PGHOST, PGUSER and the rest by itself.
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}
else:
    DATABASES = {
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parents[1] / "shop.db"}
    }
