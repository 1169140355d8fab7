"""A loopback server that answers the reads of an import as Svix does, from dictionaries that a test fills."""

import base64
import itertools
import json
import re
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from tests.support.processes import run_cli

PAGE = 2
_numbers = itertools.count()


def secret(seed):
    return "whsec_" + base64.b64encode(seed.encode().ljust(24)).decode()


def run(stack, live, *options):
    env = stack.env | {"SVIX_AUTH_TOKEN": live.token}
    return run_cli("import", "svix", "--url", live.url, *options, env=env, check=True).stdout


class LiveAccount(ThreadingHTTPServer):
    """`before` may return a status and headers to answer a path with instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = f"testsk_{next(_numbers)}"
        self.lists = {"/event-type": [], "/app": []}
        self.documents = {}
        self.before = lambda path: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def app(self, **fields):
        made = {
            "id": f"app_{next(_numbers):027}",
            "name": "Acme",
            "uid": None,
            "metadata": {},
            "createdAt": datetime.now(UTC).isoformat(),
            **fields,
        }
        self.lists["/app"].append(made)
        self.lists[f"/app/{made['id']}/endpoint"] = []
        return made

    def endpoint(self, app, url, headers=None, sensitive=(), **fields):
        path = f"/app/{app['id']}/endpoint" if app else "/operational-webhook/endpoint"
        made = {
            "id": f"ep_{next(_numbers):027}",
            "url": url,
            "createdAt": "2020-01-01T00:00:00Z",
            **fields,
        }
        self.lists.setdefault(path, []).append(made)
        self.documents[f"{path}/{made['id']}/secret"] = {"key": secret(made["id"])}
        self.documents[f"{path}/{made['id']}/headers"] = {"headers": headers or {}, "sensitive": sensitive}
        return made

    def show(self, app, endpoint, route, document):
        self.documents[f"/app/{app['id']}/endpoint/{endpoint['id']}/{route}"] = document

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = re.sub("^/api/v1", "", self.path).partition("?")
        document = self.server.documents.get(path)
        if (items := self.server.lists.get(path)) is not None:
            end = int(parse_qs(query).get("iterator", [0])[0]) + PAGE
            document = {"data": items[end - PAGE : end], "iterator": str(end), "done": end >= len(items)}
        status, headers = self.server.before(path) or (404 if document is None else 200, {})
        body = json.dumps(document).encode()
        self.send_response(status if self.headers["Authorization"] == f"Bearer {self.server.token}" else 401)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
