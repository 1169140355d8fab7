"""TLS, and endpoints that misbehave: each costs one bounded attempt."""

import gzip
import itertools
import socket
import ssl
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
import trustme

from tests.support.sink import Answer, Raw, Sink
from tests.support.stack import Stack

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def stack(authority, tmp_path_factory):
    """The transport does not depend on the database, so SQLite will do."""
    folder = tmp_path_factory.mktemp("transport")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    settings = {
        "DISPATCHER_CA_BUNDLE": folder / "ca.pem",
        "DISPATCHER_REQUEST_TIMEOUT": 2,
        "DISPATCHER_RETRY_ATTEMPTS": 1,
    }
    with Stack(f"sqlite:///{folder}/test.db", folder, **settings) as running:
        yield running
        assert not running.logged("delivery_fault")


def attempts(customer, urls):
    endpoints = [customer.endpoint(url) for url in urls]
    event = customer.emit()
    return [customer.delivery(event, endpoint, attempt_count=1)["attempts"][0] for endpoint in endpoints]


def endlessly(head, chunk, pause=0.0):
    chunks = (time.sleep(pause) or chunk for _ in itertools.count())
    return Raw(itertools.chain([head], chunks))


def test_certificates_are_verified_for_the_name(customer, authority):
    name = "app.loopback.test"
    expired = {"not_before": datetime(2019, 1, 1, tzinfo=UTC), "not_after": datetime(2020, 1, 1, tzinfo=UTC)}
    certificates = {
        None: authority.issue_cert(name),
        "certificate_expired": authority.issue_cert(name, **expired),
        "certificate_mismatch": authority.issue_cert("other.test", "127.0.0.1"),
        "certificate_untrusted": trustme.CA().issue_cert(name),
    }
    with ExitStack() as servers:
        hooks = []
        for certificate in certificates.values():
            certificate.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            hooks.append(servers.enter_context(Sink(tls)).hook(host=name))
        made = attempts(customer, hooks)
    assert [each["error_code"] for each in made] == list(certificates)
    assert made[1]["error"] == f"The TLS certificate of {name} has expired."
    assert [len(hook.requests) for hook in hooks] == [1, 0, 0, 0]


def test_each_stage_is_cut_off_by_the_one_deadline(customer, sink):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [
            sink.hook().hold(),
            sink.hook(endlessly(OK + b"x-slow: ", b"a", 0.05)),
            f"https://127.0.0.1:{silent.getsockname()[1]}/",
        ]
        assert [each["error"] for each in attempts(customer, urls)] == [
            "The endpoint gave no answer in 2 s.",
            "The endpoint gave no answer in 2 s.",
            "The TLS handshake with 127.0.0.1 got no answer in 2 s.",
        ]


def test_endless_and_compressed_answers_are_read_only_so_far(customer, sink):
    chunked = OK + b"transfer-encoding: chunked\r\n\r\n"
    answers = [
        endlessly(OK + b"\r\n", b"x" * 65536),
        Answer(200, gzip.compress(b"x" * 100_000_000, 1), {"content-encoding": "gzip"}),
        endlessly(chunked, b"1\r\nx\r\n", 0.05),
        endlessly(chunked + b"0\r\n", b"trailer: x\r\n" * 1000),
        endlessly(OK + b"content-encoding: gzip\r\n\r\n", gzip.compress(b"") * 1000),
        endlessly(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 1000),
        endlessly(OK, b"x-header: y\r\n" * 1000),
        endlessly(b"", b"\x00\xff" * 1000),
    ]
    made = attempts(customer, [sink.hook(answer) for answer in answers])
    assert [each["status_code"] or each["error_code"] for each in made] == [200] * 5 + [
        "invalid_response"
    ] * 3
    assert made[0]["response_body"] == made[1]["response_body"] == "x" * 16384
    assert made[2]["response_body"].startswith("x")
    assert all(each["response_truncated"] for each in made[:3])


def test_stuck_name_lookups_delay_no_other(stack, customer, sink):
    names = [f"stuck{n}.test" for n in range(30)]
    for name in names:
        customer.endpoint(f"https://{name}/")
    stack.set_hosts(dict.fromkeys(names, "never"))
    customer.emit()
    assert {each["last_error"].split(" got ")[1] for each in customer.settle()} == {"no answer in 2 s."}
    [attempt] = attempts(stack.customer(), [sink.hook(host="new.loopback.test")])
    assert attempt["status_code"] == 200


def test_the_next_address_is_tried_when_one_refuses(stack, customer, sink):
    stack.set_hosts({"two.test": ["127.0.0.2", "127.0.0.1"]})
    assert attempts(customer, [sink.hook(host="two.test")])[0]["status_code"] == 200


def test_no_header_or_framing_spoils_a_2xx(customer, sink):
    heads = [
        b'content-type: multipart/mixed; a="' + b";" * 60_000,
        b"content-type: multipart/mixed; boundary*=a; boundary*0=x",
        b"content-type: text/plain; charset*=utf-8; charset*0=x",
        b"content-type: text/plain; charset=punycode",
        b"content-length: 4\r\ncontent-length: 5",
        b"content-length: 4, 5",
        b"x\x00\xff: \x00\r\n folded\r\nno colon",
    ]
    answers = [Raw([OK + head + b"\r\n\r\nbody"]) for head in heads]
    answers.append(Raw([OK + b"transfer-encoding: chunked\r\n\r\n4\r\nbody\r\n-" + b"f" * 22 + b"\r\n"]))
    made = attempts(customer, [sink.hook(answer) for answer in answers])
    assert [(each["status_code"], each["response_body"]) for each in made] == [(200, "body")] * len(answers)
