"""A setting that lists secrets must never make a key of a fragment of one."""

import json

import pytest

from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings
from dispatcher.receiver import sources
from dispatcher.receiver.settings import InboxSettings
from tests.receiver import providers
from tests.receiver.providers import OTHER_SECRET, SECRET

REST = "the-rest-of-a-secret-that-holds-a-comma"
PHRASE = "correct horse battery,staple and more words"
HEX = "0123456789abcdef" * 2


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
    assert "JSON list" in line
    assert REST not in line


@pytest.mark.parametrize("scheme", ["github", "stripe", "shopify", "twilio", "slack"])
def test_a_phrase_with_a_comma_is_never_split(scheme):
    environ = {"DISPATCHER_SOURCE_OURS_SECRETS": PHRASE}
    with pytest.raises(Misconfigured, match=r"DISPATCHER_SOURCE_OURS_SECRETS: .*JSON list") as raised:
        sources.from_environment("ours", scheme, environ)
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize("setting", [f"{SECRET},{OTHER_SECRET}", f"{HEX},{HEX}", f"v1,{SECRET}", f"{REST},"])
def test_a_github_secret_can_be_any_text_so_no_comma_makes_a_list(lite, setting):
    with pytest.raises(Misconfigured, match="JSON list"):
        receive_with(lite, "github", setting)


def test_a_phrase_in_a_json_list_is_accepted_only_whole(lite):
    receive_with(lite, "github", json.dumps([PHRASE]))
    signed = [providers.github(secret=each) for each in (*PHRASE.split(","), PHRASE)]
    assert [lite.post(each).status_code for each in signed] == [401, 401, 200]


@pytest.mark.parametrize(
    ("scheme", "old"),
    [("svix", SECRET), ("stripe", SECRET), ("shopify", f"shpss_{HEX}"), ("twilio", HEX), ("slack", HEX)],
)
def test_secrets_in_the_form_that_their_provider_issues_can_be_listed_with_commas(lite, scheme, old):
    receive_with(lite, scheme, f"{old.replace('0', '1').replace('a', 'b')}, {old}")
    assert lite.post(getattr(providers, scheme)(secret=old)).status_code == 200


@pytest.mark.parametrize("setting", ["[]", "[ ]"])
def test_an_empty_json_list_is_not_taken_for_a_secret(lite, setting):
    with pytest.raises(Misconfigured, match="is empty"):
        receive_with(lite, "github", setting)


def test_the_secret_key_is_split_only_between_hex_keys():
    def keys(setting):
        return Settings.from_env({"DISPATCHER_SECRET_KEY": setting}).secret_keys

    with pytest.raises(Misconfigured, match="JSON list"):
        keys(f"{REST},{REST}")
    assert keys(json.dumps([REST, HEX])) == (REST, HEX)
    assert keys(f"{HEX * 2},{HEX[::-1] * 2}") == (HEX * 2, HEX[::-1] * 2)


def test_the_other_lists_read_the_same_forms(monkeypatch):
    monkeypatch.setenv("DISPATCHER_FORWARD_SECRETS", f"v1,{SECRET},{OTHER_SECRET}")
    assert InboxSettings.from_env().forward_secrets == (f"v1,{SECRET}", OTHER_SECRET)
    assert Settings.from_env({"DISPATCHER_SECRET_KEY": f'["x,{REST}"]'}).secret_keys == (f"x,{REST}",)
    with pytest.raises(Misconfigured, match="each key needs 32"):
        Settings.from_env({"DISPATCHER_SECRET_KEY": '["short"]'})
