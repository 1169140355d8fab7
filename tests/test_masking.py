import string
import time
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.contract.masking import mask_url, unmask_url


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/services/T01AB2CD3/B09ZZ8YY7/k3XqLm9ZpR2vTy7WcB4nHd6s", "/services/***/***/***"),
        ("/hooks/catch/123456/b2xk9q", "/hooks/catch/***/***"),
        ("/hooks/catch/123456/bokaze/", "/hooks/catch/***/***/"),
        ("/api/webhooks/1234567890123456789/Ab-c_dEfGh1jKlMnOp/slack", "/api/webhooks/***/***/slack"),
        ("/hook/1234-5678-9012-3456", "/hook/***"),
        ("/qmevoraniletusopagikebunafodires", "/***"),
        ("/webhook/0b7e3c1a-5f2d-4c8e-9a6b-1d4f7e2c9b3a", "/webhook/***"),
        ("/bot123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/sendMessage", "/***/sendMessage"),
        ("/api/run?code=s3cr3t==&flag&empty=#access", "/api/run?code=***&***&***#***"),
    ],
)
def test_what_may_be_a_credential_is_masked(path, shown):
    assert mask_url(f"https://example.com{path}") == f"https://example.com{shown}"


@pytest.mark.parametrize(
    "path",
    [
        "/webhooks/v1/billing-events",
        "",
        "/api/2026-01-01/IncomingWebhook.ashx",
        "/oauth2/n8n/stripe_notifications/42/",
        "/вебхуки/счета",
        "/%E9%80%9A%E7%9F%A5",
    ],
)
def test_words_are_not(path):
    assert mask_url(f"https://example.com:8443{path}") == f"https://example.com:8443{path}"


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (string.hexdigits.lower(), 16),
        (string.ascii_letters + string.digits, 16),
        (string.ascii_lowercase, 20),
    ],
)
def test_random_tokens_are_masked(alphabet, length):
    random = Random(1)
    tokens = ("".join(random.choices(alphabet, k=length)) for _ in range(5000))
    assert {mask_url(f"https://example.com/in/{each}") for each in tokens} == {"https://example.com/in/***"}


@given(st.text(st.sampled_from("aB3/?&=#%-. é"), max_size=30))
def test_masking_twice_changes_nothing_and_the_mask_stands_for_the_url(path):
    url = f"https://example.com/{path}"
    assert mask_url(mask_url(url)) == mask_url(url)
    assert unmask_url(mask_url(url), url) == url


def test_the_costliest_url_does_not_hold_up_the_recording_of_other_attempts():
    url, started = "https://example.com" + "/a" * 1000, time.thread_time()
    for _ in range(1000):
        mask_url(url)
    assert time.thread_time() - started < 0.25
