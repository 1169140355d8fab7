"""What holds for every scheme."""

import json
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.common.errors import Misconfigured
from dispatcher.contract import signing
from dispatcher.receiver import Rejected, verify
from tests.receiver import providers
from tests.receiver.providers import BODY, EVERY, OTHER_SECRET, SECRET, TIMED
from tests.receiver.test_schemes import refusal

every_provider = pytest.mark.parametrize("provider", EVERY)


@every_provider
def test_any_one_changed_byte_is_refused(provider):
    sent = provider()
    assert sent.verify().secret_index == 0
    for index, byte in enumerate(sent.body):
        changed = sent.body[:index] + bytes([byte ^ 1]) + sent.body[index + 1 :]
        assert refusal(sent, body=changed).status == 401


@pytest.mark.parametrize("provider", [each for each in EVERY if each is not providers.twilio])
def test_a_reserialised_body_is_refused(provider):
    sent = provider()
    compact = json.dumps(json.loads(sent.body), separators=(",", ":")).encode()
    assert refusal(sent, body=compact).code == "wrong_signature"


def test_twilio_signs_a_forms_values_not_their_spelling():
    sent = providers.twilio()
    respelled = urlencode(parse_qsl(sent.body.decode(), keep_blank_values=True), quote_via=quote).encode()
    assert respelled != sent.body
    assert sent.verify(body=respelled).id == sent.verify().id


@every_provider
def test_only_a_live_secret_matches(provider):
    sent, other = provider(), provider(secret=OTHER_SECRET).secret
    assert refusal(sent, secret=other).code == "wrong_signature"
    assert sent.verify(secret=[other, f" {sent.secret}\n"]).secret_index == 1


@every_provider
@pytest.mark.parametrize("value", [None, "", " "])
def test_a_missing_signature_is_refused(provider, value):
    sent = provider()
    rejected = refusal(sent.with_headers({sent.signature_header: value}))
    assert (rejected.status, rejected.code) == (401, "missing_signature")


@every_provider
@pytest.mark.parametrize("joint", [",", ", "])
def test_a_repeated_signature_is_refused(provider, joint):
    sent = provider()
    value = sent.headers[sent.signature_header]
    joined = sent.with_headers({sent.signature_header: value + joint + value})
    assert refusal(joined).code == "repeated_signature"
    pairs = [*sent.headers.items(), (sent.signature_header.upper(), value)]
    assert refusal(sent, headers=pairs).code == "repeated_signature"


@every_provider
def test_a_malformed_encoding_is_refused(provider):
    sent = provider()
    value = sent.headers[sent.signature_header]
    for broken in (value[:-3], value + "=", value[:-4] + "é\x00%\ud800", value[:-9] + "!" + value[-9:], "="):
        assert refusal(sent.with_headers({sent.signature_header: broken})).status == 401


@pytest.mark.parametrize("provider", TIMED)
def test_the_time_may_be_five_minutes_out_either_way(provider):
    assert provider(age=290).verify().id == provider(age=-290).verify().id
    assert refusal(provider(age=310)).code == "stale_timestamp"
    future = refusal(provider(age=-320))
    assert future.code == "future_timestamp"
    assert "clock skew" in future.hint


@pytest.mark.parametrize("moment", ["1e9", "-1", "nan", "1.5", "٣٣٣", "1_0", "9" * 5000])
def test_a_timestamp_is_plain_digits_even_if_it_is_signed(moment):
    signature = signing.sign(SECRET, signing.signed_content("evt_1", moment, BODY))
    sent = providers.standard().with_headers({"webhook-timestamp": moment, "webhook-signature": signature})
    assert refusal(sent).code == "malformed_signature"


any_text = st.text(st.characters(), max_size=30) | st.text(st.characters(categories=["Cs"]), max_size=2)
pieces = st.sampled_from(
    ["v1,", "v2a,", "t=", "v1=", "v0=", "sha256=", "algorithm=", ",", " ", "=", "1", "A" * 86]
)
header_values = st.lists(pieces | any_text, max_size=6).map("".join)


@every_provider
@settings(max_examples=80)
@given(data=st.data(), value=header_values)
def test_no_header_value_raises_anything_but_rejected(provider, data, value):
    sent = provider()
    optional = ["webhook-challenge", "webhook-attempt-id", "X-Twilio-Webhooks-Signature-Settings"]
    name = data.draw(st.sampled_from([*sent.headers, *optional]))
    with suppress(Rejected):
        verified = sent.with_headers({name: value}).verify()
        assert name != sent.signature_header
        assert (verified.id + verified.type + (verified.delivery_id or "")).isprintable()


@given(body=st.binary(max_size=40), url=any_text)
def test_no_body_or_url_makes_twilio_raise_anything_but_rejected(body, url):
    assert refusal(providers.twilio(), body=body, url=f"https://{url}").status == 401


def test_headers_may_be_the_byte_pairs_of_asgi():
    sent = providers.standard()
    pairs = [(name.encode(), value.encode()) for name, value in sent.headers.items()]
    assert sent.verify(headers=pairs).payload["data"]["note"] == "café"


@pytest.mark.parametrize("secrets", ["", " ", [], [""], None, [None]])
def test_an_empty_secret_never_verifies(secrets):
    with pytest.raises(Misconfigured, match="secrets: is empty"):
        providers.github(secret="").verify(secret=secrets)


@pytest.mark.parametrize(
    ("scheme", "secret", "advice"),
    [
        ("standard", "whsec_not base64!", "whsec_<base64>"),
        ("standard", "whsec_", "whsec_<base64>"),
        ("standard", f'"{SECRET}"', "quotation marks"),
        ("standard", "whpk_AAAA", "whpk_<base64>"),
        ("standard", "ep_1:whpk_AAAA", "<endpoint id>:whpk_"),
        ("standard", "whsk_AAAA", "private key"),
        ("stripe", "sk_test_123", "API key"),
        ("slack", "xoxb-123", "API token"),
        ("github", "a\x00b", "control character"),
    ],
)
def test_a_secret_that_cannot_work_is_explained(scheme, secret, advice):
    with pytest.raises(Misconfigured, match="secret 1 is in the wrong form") as caught:
        verify(BODY, {}, secret, scheme=scheme)
    assert advice in str(caught.value)


def test_near_misses_are_explained_but_still_refused():
    keyed_by_text = providers.standard(secret=signing.encode_key("whsec_", SECRET.encode()))
    assert "signs with its text" in refusal(keyed_by_text, secret=SECRET).hint
    assert "has whsec_ in front" in refusal(providers.stripe(), secret=SECRET.removeprefix("whsec_")).hint
    assert "quotation marks" in refusal(providers.github(), secret=f'"{SECRET}"').hint
    assert "newline" in refusal(providers.standard(), body=BODY + b"\n").hint


def test_a_parsed_body_is_a_mistake_that_is_named():
    with pytest.raises(TypeError, match="raw bytes, not dict"):
        providers.standard().verify(body=json.loads(BODY))
