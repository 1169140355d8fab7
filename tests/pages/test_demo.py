import re
import shlex
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.pages.visitors import Visitor, words
from tests.support.api import Api
from tests.support.processes import DISPATCHER, Process, environment, free_port, is_listening, run_cli
from tests.support.waiting import wait_for


def check_test_mode_and_versions(site, api, sign_in):
    in_test = Api(api.url, api.key, "test")
    portal = words(Visitor(site).open(re.search(r"In test mode +(\S+)", sign_in)[1]))
    assert ("Staging" in portal, "The local receiver" in portal) == (True, False)
    wait_for(lambda: len(in_test.every("/v1/deliveries", status="succeeded")) == 5)
    assert [each["customer"] for each in in_test.every("/v1/events")] == ["acme"] * 5

    later = api.get("/v1/event-types/order.created")["versions"]["v2"]
    assert "amount" in later["schema"]["properties"].keys() & later["example"].keys()
    pinned = sorted(each["version"] or "" for each in api.every("/v1/endpoints", customer="acme"))
    assert pinned == ["", "", "", "v2"]
    [event] = api.every("/v1/events", reference="ORD-1041")
    assert {each["version"] for each in api.every("/v1/deliveries", event=event["id"])} == {None, "v2"}


@contextmanager
def running_demo(folder):
    port, log = free_port(), folder / f"{uuid.uuid4()}.log"
    with Process([*DISPATCHER, "demo", "--minutes=0"], log, env=environment(PORT=port), cwd=folder) as demo:
        demo.wait_until(lambda: "curl" in demo.output)
        api = Api(f"http://127.0.0.1:{port}", (folder / "dispatcher-demo/admin-key").read_text().strip())
        yield api, (folder / "dispatcher-demo/demo-sign-in.txt").read_text()
        assert demo.stop() == 0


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
            assert len(api.get("/v1/endpoints", customer="acme")["data"]) == 4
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

            check_test_mode_and_versions(site, api, sign_in)
            assert demo.stop() == 0
            assert demo.output.count("Verified") == 1
            assert len(demo.output.splitlines()) < 20, demo.output
            assert not is_listening(port)
    assert [each.name for each in tmp_path.iterdir() if each.suffix != ".log"] == ["dispatcher-demo"]


@pytest.mark.slow
def test_the_demo_starts_again_after_the_user_deleted_its_test_mode(tmp_path):
    with running_demo(tmp_path) as (api, _):
        api.delete("/v1/environments/test")
    with running_demo(tmp_path) as (api, sign_in):
        assert "test mode" not in sign_in


def test_the_demo_refuses_a_folder_that_may_be_a_real_installation(tmp_path):
    (tmp_path / "dispatcher.db").touch()
    refused = run_cli("demo", "--data-dir", tmp_path, env=environment(PORT=free_port()))
    assert (refused.returncode, "something other than a demo" in refused.stderr) == (1, True)
