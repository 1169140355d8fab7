"""A setting that lists secrets must never make a key of a fragment of one."""

import json

import pytest

from dispatcher.base.errors import Misconfigured
from dispatcher.base.settings import Settings
from dispatcher.receiver import sources
from dispatcher.receiver.settings import InboxSettings
from tests.receiver import providers
from tests.receiver.providers import OTHER_SECRET, SECRET

REST = "the-rest-of-a-secret-that-holds-a-comma"


def receive_with(harness, scheme, setting):
    harness.rebuild(
        sources.from_environment(scheme, scheme, {f"DISPATCHER_SOURCE_{scheme.upper()}_SECRETS": setting})
    )


@pytest.mark.parametrize(
    "setting", [f"v1,{SECRET}", f"v1,{OTHER_SECRET}, v1,{SECRET}", f"{OTHER_SECRET},v1,{SECRET}"]
)
def test_a_secret_shown_with_its_version_is_one_secret(lite, setting):
    receive_with(lite, "standard", setting)
    assert lite.post(providers.standard(secret="whsec_v1==")).status_code == 401
    assert lite.post(providers.standard()).status_code == 200


@pytest.mark.parametrize("secret", [f"x,{REST}", f"v1,{SECRET}", "short"])
def test_a_json_list_keeps_each_secret_whole(lite, secret):
    receive_with(lite, "github", json.dumps([OTHER_SECRET, secret]))
    for fragment in ("x", "v1", REST):
        assert lite.post(providers.github(secret=fragment)).status_code == 401
    assert lite.post(providers.github(secret=secret)).status_code == 200


def test_a_short_secret_without_a_comma_is_no_fragment(lite):
    receive_with(lite, "github", " short ")
    assert lite.post(providers.github(secret="short")).status_code == 200


@pytest.mark.parametrize("setting", [f"x,{REST}", f"{REST},x", "x,", ",x", f"v1,{REST}", f'["x",{REST}]'])
@pytest.mark.parametrize(
    "name", ["DISPATCHER_SOURCE_OURS_SECRETS", "DISPATCHER_FORWARD_SECRETS", "DISPATCHER_SECRET_KEY"]
)
def test_a_fragment_stops_the_start_and_the_line_says_how_to_write_a_comma(command, name, setting):
    settings = {"DISPATCHER_SOURCE_OURS_SECRETS": SECRET, name: setting}
    result = command("receive", "--source", "ours:github", **settings)
    [line] = result.output.splitlines()
    assert result.exit_code == 1
    assert f"{name}: " in line
    assert "To write a comma in a secret" in line
    assert REST not in line


def test_the_other_lists_read_the_same_forms(monkeypatch):
    monkeypatch.setenv("DISPATCHER_FORWARD_SECRETS", f"v1,{SECRET},{OTHER_SECRET}")
    assert InboxSettings.from_env().forward_secrets == (f"v1,{SECRET}", OTHER_SECRET)
    assert Settings.from_env({"DISPATCHER_SECRET_KEY": f'["x,{REST}"]'}).secret_keys == (f"x,{REST}",)
    with pytest.raises(Misconfigured, match="each key needs 32"):
        Settings.from_env({"DISPATCHER_SECRET_KEY": '["short"]'})
