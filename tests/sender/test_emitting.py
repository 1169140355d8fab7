"""Accepting events: idempotency, batches, routing, and bodies good and bad."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

MIB = 1 << 20


def stored(customer, **filters):
    return customer.api.every("/v1/events", customer=customer.id, **filters)


@pytest.mark.slow
def test_twenty_simultaneous_emits_with_one_key_make_one_event(start_stack, sink):
    customer, hook = start_stack(WEB_CONCURRENCY=3).customer(), sink.hook()
    customer.endpoint(hook)
    for key in "abcde":
        with ThreadPoolExecutor(20) as pool:
            body = customer.event(idempotency_key=key)
            answers = list(
                pool.map(lambda body: customer.api.request("POST", "/v1/events", body), [body] * 20)
            )
        assert sorted(answer.status_code for answer in answers) == [200] * 19 + [202]
        assert len({answer.text for answer in answers}) == 1
    assert len(customer.settle()) == len(stored(customer)) == len(hook.requests) == 5


def test_a_repeat_is_judged_as_json(api, customer):
    def emit(data, expect, event_type="a"):
        body = f'{{"customer":"{customer.id}","type":"{event_type}","data":{data}}}'
        return api.post("/v1/events", data=body, headers={"Idempotency-Key": "k"}, expect=expect)

    first = emit('{"a":1.10,"b":[true],"c":123456789012345678901234567890}', 202)
    assert emit('{"c": 123456789012345678901234567890, "b": [true], "\\u0061": 1.1}', 200) == first
    emit('{"a":1.10,"b":[1],"c":123456789012345678901234567890}', 409)
    emit('{"a":1.10,"b":[true],"c":123456789012345678901234567891}', 409)
    assert "`type` differs" in emit("1", 409, "b")["detail"]


def test_a_key_is_for_one_customer_and_an_own_id_for_all(stack, api, customer):
    other = stack.customer()
    assert customer.emit(idempotency_key="k")["id"] != other.emit(idempotency_key="k")["id"]
    own = customer.event(id=customer.id)
    assert api.post("/v1/events", own, expect=202) == api.post("/v1/events", own, expect=200)
    assert api.post("/v1/events", other.event(id=customer.id), expect=409)["field"] == "id"


def test_a_batch_keeps_its_order_and_answers_repeats_with_the_first_event(api, customer):
    earlier = customer.emit(idempotency_key="old")
    keys = ["new", None, "old", "new"]
    batch = {"events": [customer.event(idempotency_key=key) for key in keys]}
    new, plain, old, again = api.post("/v1/events/batch", batch, expect=202)["data"]
    assert (old, again) == (earlier, new)
    assert stored(customer) == [plain, new, earlier]


@pytest.mark.parametrize(
    ("fault", "status", "field"),
    [
        ({"type": "no spaces"}, 422, "events[1].type"),
        ({"idempotency_key": "k", "data": 2}, 409, "events[1].idempotency_key"),
        ({"timestamp": "0001-01-01T00:00:00+05:00"}, 422, "events[1].timestamp"),
        ({"data": "x" * MIB}, 413, "events[1].data"),
    ],
)
def test_a_batch_is_all_or_nothing_and_names_the_index(api, customer, fault, status, field):
    batch = {"events": [customer.event(idempotency_key="k"), customer.event() | fault]}
    assert api.post("/v1/events/batch", batch, expect=status)["field"] == field
    assert stored(customer) == []


def test_every_endpoint_gets_a_verdict_from_the_decision_made_at_the_time(customer, sink):
    orphan = customer.emit()
    subscriptions = [None, ["invoice.*"], ["*"], ["invoice.line.added"], ["invoice", "Invoice.*"], []]
    endpoints = [customer.endpoint(sink.hook(), event_types=each) for each in subscriptions]
    event = customer.emit("invoice.line.added")
    customer.settle()
    customer.change(endpoints[-1], event_types=["*"])
    customer.endpoint(sink.hook())
    codes = [verdict["code"] for verdict in customer.verdicts(event)]
    assert codes == [*["delivered"] * 4, *["not_subscribed"] * 2, "created_after"]
    assert [verdict["code"] for verdict in customer.verdicts(orphan)] == [
        "no_endpoints",
        *["created_after"] * 7,
    ]


BAD_BODIES = [
    (b"", 400, "not valid JSON"),
    (b'{"customer":"WHO","type":"a","data":{]}', 400, "not valid JSON"),
    (b'{"customer":"WHO","type":"a","data":NaN}', 400, "not valid JSON"),
    (b'{"customer":"WHO","type":"a","data":"\xff"}', 400, "not UTF-8"),
    (b'{"customer":"WHO","type":"a","data":"\\ud83d"}', 400, "surrogate"),
    (b"[]", 422, "The body must be an object"),
    (b'{"customer":"WHO","type":"a"}', 422, "data: is required"),
    (b'{"customer":"WHO","typ":"a","data":1}', 422, "typ: is not a known field. Did you mean `type`?"),
    (b'{"customer":"WHO\\u0000","type":"a","data":1}', 422, "customer: is not valid. Use 1 to 128"),
    (b'{"customer":"WHO\\n","type":"a","data":1}', 422, "customer: is not valid"),
    (b'{"customer":"..","type":"a","data":1}', 422, "customer: is not valid"),
    (b'{"customer":true,"type":"a","data":1}', 422, "customer: must be text"),
    (b'{"customer":"_system","type":"a","data":1}', 422, "customer: `_system` is reserved"),
    (b'{"customer":"WHO","type":"a","data":1,"id":"a.b"}', 422, "id: is not valid"),
    (b'{"customer":"WHO","type":"a","data":1,"references":["a\\u0000"]}', 422, "references[0]: is not valid"),
    (b'{"customer":"WHO","type":"a","data":1,"idempotency_key":"\\u0000"}', 422, "idempotency_key:"),
    (b'{"customer":"WHO","type":"a","data":1,"timestamp":"2026-01-01T00:00:00"}', 422, "timestamp:"),
    (b'{"customer":"WHO","type":"a","data":1,"timestamp":"0001-01-01T00:00:00+05:00"}', 422, "timestamp:"),
    (b'{"customer":"WHO","type":"a","data":' + b"[" * 101 + b"]" * 101 + b"}", 422, "data: is nested"),
    (b'{"customer":"WHO","type":"a","data":' + b"[" * 500_000, 422, "is nested"),
    (b'{"customer":"WHO","type":"a","data":"' + b"x" * MIB + b'"}', 413, "larger than 1 MiB"),
]


def test_bad_bodies_get_a_problem_that_names_the_cause_and_store_nothing(api, customer):
    for body, status, words in BAD_BODIES:
        response = api.request("POST", "/v1/events", data=body.replace(b"WHO", customer.id.encode()))
        assert response.headers["content-type"] == "application/problem+json"
        problem = response.json()
        assert (response.status_code, problem["status"]) == (status, status), body[:100]
        assert words in problem["detail"], body[:100]
    api.get(f"/v1/customers/{customer.id}", expect=404)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 9000000000\r\n\r\n{",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (2 * MIB),
    ],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_is_refused_before_it_has_all_been_sent(stack, api, rest):
    with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as connection:
        connection.sendall(
            f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.key}\r\n".encode() + rest
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_broken_framing_gets_400_and_no_body_reaches_the_log(stack, api):
    for rest in (
        "Transfer-Encoding: chunked\r\n\r\nprivate\r\n",
        'Content-Length: 2\r\n\r\n{"private"}\r\n\r\n',
    ):
        with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as connection:
            head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.key}\r\n"
            connection.sendall((head + rest).encode())
            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400")
    assert "private" not in stack.web.output


def test_what_ordinary_clients_send_is_accepted(api, customer):
    body = json.dumps(customer.event()).encode()
    for content_type in ("application/x-www-form-urlencoded", "application/json; charset=UTF-8", None):
        api.post("/v1/events", data=body, headers={"Content-Type": content_type}, expect=202)
    api.post("/v1/events", data=iter([body[:9], body[9:]]), expect=202)
    api.post("/v1/events", data=b"\xef\xbb\xbf" + body + b"\r\n", expect=202)
    assert len(stored(customer)) == 5
    assert api.post("/v1/events", customer.event() | {"customer": 42})["customer"] == "42"


def test_lists_filter_and_page_newest_first(api, customer, sink):
    customer.endpoint(sink.hook())
    events = [
        customer.emit("ab"[n % 2], references=[f"order-{n % 3}"], id=f"{9 - n}-{customer.id}")
        for n in range(7)
    ]
    assert stored(customer, limit=2) == events[::-1]
    assert stored(customer, type="b") == events[5::-2]
    assert stored(customer, reference="order-0", limit=1) == events[::-3]
    assert stored(customer, since=events[2]["created_at"], until=events[4]["created_at"]) == events[3:1:-1]
    unescaped = api.call("GET", f"/v1/events?customer={customer.id}&since=2020-01-01T00:00:00+02:00")
    assert len(unescaped["data"]) == 7
    assert [each["event"] for each in customer.deliveries(limit=3, type="a")] == [
        each["id"] for each in events[::-2]
    ]
    assert len(customer.deliveries(reference="order-1")) == 2
    for name, value in {"limit": 251, "cursor": "nonsense", "since": "yesterday", "custmer": "x"}.items():
        assert api.get("/v1/events", expect=422, **{name: value})["field"] == name
