import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.pages.visitors import Visitor, words
from tests.support.api import Api
from tests.support.processes import DISPATCHER, Process, environment, free_port, is_listening, run_cli
from tests.support.waiting import wait_for


@pytest.mark.parametrize("starts", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_demo_takes_a_new_user_to_a_verified_event_at_each_start(tmp_path, starts):
    port = free_port()
    site = SimpleNamespace(url=f"http://127.0.0.1:{port}")
    env = environment(PORT=port, DATABASE_URL=f"sqlite:///{tmp_path}/real.db", DISPATCHER_DATA_DIR="real")
    for start in range(starts):
        with Process([*DISPATCHER, "demo"], tmp_path / f"{start}.log", env=env, cwd=tmp_path) as demo:
            curl = demo.wait_until(lambda: re.search(r"curl .*\n", demo.output))[0]
            _, url, _, header, _, body = shlex.split(curl)
            api = Api(site.url, Path(re.search(r"\$\(cat (.*)\)", header)[1]).read_text().strip())
            sign_in = Path(re.search(r"password are in (.*)", demo.output)[1]).read_text()
            event = api.post(url.removeprefix(site.url), data=body)
            demo.wait_until(lambda event=event: f"Verified {event['type']} {event['id']}" in demo.output)

            assert "The local receiver" in words(Visitor(site).open(re.search(r"\S+token=\S+", sign_in)[0]))
            email, password, order = re.findall(r"(?:Sign in as|Password|Search for) +([^\s,]+)", sign_in)
            support = Visitor(site)
            support.sign_in(email, password)
            assert wait_for(lambda who=support, q=order: "404 Not Found" in words(who.get("search", q=q)))
            assert len(api.get("/v1/endpoints", customer="acme")["data"]) == 3
            wait_for(
                lambda api=api, event=event: api.get("/v1/events", limit=1)["data"][0]["id"] != event["id"]
            )

            for customer in ("elm", "fjord", "gala"):
                sent = api.post("/v1/events", {"customer": customer, "type": "a", "data": {}})
                wait_for(
                    lambda api=api, sent=sent: api.every(
                        "/v1/deliveries", event=sent["id"], status="succeeded"
                    )
                )

            assert demo.stop() == 0
            assert demo.output.count("Verified") == 1
            assert len(demo.output.splitlines()) < 20, demo.output
            assert not is_listening(port)
    assert [each.name for each in tmp_path.iterdir() if each.suffix != ".log"] == ["dispatcher-demo"]


def test_the_demo_refuses_a_folder_that_may_be_a_real_installation(tmp_path):
    (tmp_path / "dispatcher.db").touch()
    refused = run_cli("demo", "--data-dir", tmp_path, env=environment(PORT=free_port()))
    assert (refused.returncode, "something other than a demo" in refused.stderr) == (1, True)
