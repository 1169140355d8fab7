"""examples/django_shop, run by the Python of an environment that has the light client."""

import shutil
import subprocess
from urllib.parse import urlsplit

from tests.support.processes import ROOT, environment

ORDERS = """
from shop import views
views.MERCHANT = {customer!r}
views.place_order(3)
try:
    views.place_order(11)
except views.OutOfStock:
    views.place_order(2)
"""


class DjangoShop:
    def __init__(self, python, folder, api, database_url="sqlite://"):
        self.folder = shutil.copytree(
            ROOT / "examples/django_shop", folder / "shop", ignore=shutil.ignore_patterns(".venv", "*.db")
        )
        self.command = [python, "-W", "error", "manage.py"]
        self.env = environment(DISPATCHER_URL=api.url, DISPATCHER_CLIENT_KEY=api.key)
        self.env.pop("PGDATABASE", None)
        self.database_url = f"sqlite:///{self.folder}/shop.db"
        if (url := urlsplit(database_url)).scheme == "postgres":
            self.env |= {"PGHOST": url.hostname, "PGPORT": str(url.port), "PGUSER": url.username}
            self.env["PGDATABASE"], self.database_url = url.path[1:], database_url

    def manage(self, *arguments, expect=0, **settings):
        command, env = [*self.command, *arguments], self.env | settings
        ran = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert ran.returncode == expect, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def shell(self, code):
        # One namespace, which Django before 5.1 does not give the code.
        return self.manage("shell", "--verbosity=0", "--command", f"exec({code!r}, {{}})")

    def check_that_only_commits_arrive(self, customer, hook):
        customer.endpoint(hook)
        self.manage("migrate")
        self.shell(ORDERS.format(customer=customer.id))
        assert "Forwarded 2, rejected 0." in self.manage("webhook_outbox", "--once")
        assert "Forwarded 0, rejected 0." in self.manage("webhook_outbox", "--once")
        customer.settle()
        assert sorted(each.json["data"]["quantity"] for each in hook.requests) == [2, 3]
