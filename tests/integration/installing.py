"""Tries an installed copy as a new user would. As a program, it is the body of scripts/check-install."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import requests
from standardwebhooks import Webhook

from tests.support.api import Api, Customer
from tests.support.processes import ROOT, Process, environment, free_port
from tests.support.sink import Sink


def run(*command, **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def build_wheel(source, folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, source)
    [wheel] = folder.glob("*.whl")
    return wheel


def check_that_it_serves(venv, folder):
    """`dispatcher serve` delivers a signed event, and serves its pages with all that they load."""
    where = run(venv / "bin/python", "-c", "import dispatcher; print(dispatcher.__file__)", cwd=folder)
    assert where.startswith(str(venv))
    port = free_port()
    url, env = f"http://127.0.0.1:{port}", environment(PORT=port, DISPATCHER_ALLOWED_NETWORKS="127.0.0.0/8")
    command = [venv / "bin/dispatcher", "serve"]
    with Sink() as sink, Process(command, folder / "log", env=env, cwd=folder) as serve:
        key = serve.wait_until(lambda: re.search(r"dsk_\w{20,}", serve.output))[0]
        customer, hook = Customer(Api(url, key)), sink.hook()
        secret = customer.endpoint(hook)["secret"]
        event = customer.emit()
        [sent] = hook.wait()
        assert Webhook(secret).verify(sent.body, sent.headers)["id"] == event["id"]

        portal = customer.api.post(f"/v1/customers/{customer.id}/portal-links")["url"]
        with requests.Session() as browser:
            for address in (portal, f"{url}/staff/", f"{url}/docs"):
                page = browser.get(address)
                assets = re.findall(r'<(?:link|script)[^>]* (?:href|src)="(/[^"]+)"', page.text)
                assert page.ok, address
                assert assets, address
                assert [asset for asset in assets if not browser.get(url + asset).ok] == []
        assert serve.stop() == 0


def main(pythons):
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch).resolve()
        run("git", "clone", ROOT, scratch / "clone")
        sources = {"wheel": build_wheel(scratch / "clone", scratch), "git": f"git+file://{scratch}/clone"}
        for python in pythons:
            for kind, source in sources.items():
                folder = Path(tempfile.mkdtemp(dir=scratch))
                run(python, "-m", "venv", folder / "venv")
                run(folder / "venv/bin/pip", "install", source, cwd=folder)
                check_that_it_serves(folder / "venv", folder)
                print(f"{run(python, '--version').strip()}, from {kind}: it delivers and serves.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
