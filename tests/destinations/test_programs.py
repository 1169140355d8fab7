"""The check in the portal's consumer programs, on messages that have waited or were changed."""

import json

import pytest

from dispatcher.contract import signing
from dispatcher.destinations import kinds

BODY = '{"name": "Müller"}'


@pytest.mark.parametrize(("signature", "variable"), [("v1", "WEBHOOK_SECRET"), ("v2a", "WEBHOOK_PUBLIC_KEY")])
def test_it_takes_an_old_message_during_a_rotation_and_refuses_a_changed_one(
    monkeypatch, signature, variable
):
    secret, others = signing.new_secret(signature), [signing.new_secret(each) for each in ("v1", "v2a")]
    monkeypatch.setenv(variable, signing.verification_key(secret))
    program, defined = kinds.consumer("poll", "", {}, signature, endpoint_id="ep_1", endpoint_url=""), {}
    exec(program.partition("import requests")[0], defined)

    def signed_with(*secrets):
        return signing.signed_headers(secrets, "evt_1", 1_700_000_000, BODY.encode(), "ep_1")

    assert defined["verified"](BODY, signed_with(*others, secret)) == json.loads(BODY)
    for body, headers in [(BODY + " ", signed_with(secret)), (BODY, signed_with(*others))]:
        with pytest.raises(ValueError, match="does not match"):
            defined["verified"](body, headers)
