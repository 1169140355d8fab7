"""A worker's /healthz and /readyz, for an orchestrator to call."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from gevent.pywsgi import WSGIServer

from dispatcher.serving import server
from dispatcher.worker.progress import Progress


def start(host: str, port: int, progress: Progress) -> None:
    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, body = "200 OK", {"status": "ok"}
        if environ["PATH_INFO"] not in ("/healthz", "/readyz"):
            status, body = "404 Not Found", {"detail": "A worker answers /healthz and /readyz."}
        elif environ["PATH_INFO"] == "/readyz" and (steps := progress.stalled()):
            status, body = "503 Service Unavailable", {"status": "stalled", "steps": ", ".join(steps)}
        start_response(status, [("Content-Type", "application/json")])
        return [msgspec.json.encode(body)]

    WSGIServer(server.listen(host, port, "DISPATCHER_WORKER_PORT"), respond, log=None).start()
