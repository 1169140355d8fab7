import pytest

DATA = b"""{"plan": {"tier": "pro", "seats": 10}, "total": 1.10, "paid": true, "note": null,
  "day": "2026-03-01", "tags": ["eu", 1], "lines": [{"sku": "a"}], "big": 123456789012345678901234567890}"""
CASES = [
    ("plan.tier", "eq", "pro", True),
    ("plan.tier", "eq", "Pro", False),
    ("total", "eq", 1.1, True),
    ("plan.seats", "eq", "10", False),
    ("paid", "eq", 1, False),
    ("note", "eq", None, True),
    ("absent", "eq", None, False),
    ("big", "eq", 123456789012345678901234567890, True),
    ("big", "eq", 123456789012345678901234567891, False),
    ("plan.tier", "ne", "pro", False),
    ("absent", "ne", "pro", True),
    ("lines.0.sku", "in", ["a", "b"], True),
    ("lines.1.sku", "in", ["a", "b"], False),
    ("plan.tier", "not_in", ["free"], True),
    ("plan.tier", "not_in", ["pro"], False),
    ("tags", "contains", "eu", True),
    ("tags", "contains", True, False),
    ("plan.tier", "contains", "p", False),
    ("plan.seats", "gt", 10, False),
    ("plan.seats", "gte", 10, True),
    ("total", "lt", 1.1, False),
    ("total", "lte", 1.1, True),
    ("day", "gt", "2026-02-28", True),
    ("day", "gt", 5, False),
    ("paid", "gt", 0, False),
    ("note", "exists", True, True),
    ("plan.tier.deeper", "exists", False, True),
]


def test_each_condition_decides_who_gets_the_event(api, customer, sink):
    hook = sink.hook()
    cases = {
        customer.endpoint(hook, filter=[{"path": path, "op": op, "value": value}])["id"]: (path, op, value)
        for path, op, value, _ in CASES
    }
    event = api.post(
        "/v1/events", data=b'{"customer":"%s","type":"t","data":%s}' % (customer.id.encode(), DATA)
    )
    customer.settle()
    outcomes = {"delivered": True, "filtered": False}
    assert [(*cases[each["endpoint"]], outcomes[each["code"]]) for each in customer.verdicts(event)] == CASES
    assert len(hook.requests) == sum(case[-1] for case in CASES)


def test_the_verdict_names_the_unmet_path_and_outlives_the_filter(customer, sink):
    hook = sink.hook()
    conditions = [{"path": "currency", "value": "EUR"}, {"path": "total", "op": "gte", "value": 100}]
    endpoint = customer.endpoint(hook, filter=conditions)
    small = customer.emit(data={"currency": "EUR", "total": 99})
    customer.change(endpoint, filter=None)
    later = customer.emit(data="not an object")

    [verdict] = customer.verdicts(small)
    assert (verdict["code"], verdict["delivery"]) == ("filtered", None)
    assert "total did not meet" in verdict["summary"]
    customer.settle()
    assert hook.event_ids == [later["id"]]


@pytest.mark.parametrize(
    ("condition", "field"),
    [
        ({"path": "a..b", "value": 1}, "path"),
        ({"path": "a", "op": "matches", "value": ".*"}, "op"),
        ({"path": "a", "op": "in", "value": 1}, "value"),
        ({"path": "a", "value": [1]}, "value"),
        ({"path": "a", "op": "gt", "value": True}, "value"),
        ({"path": "a", "op": "exists", "value": "yes"}, "value"),
    ],
)
def test_a_condition_that_makes_no_sense_is_refused(api, customer, sink, condition, field):
    new = {"customer": customer.id, "url": sink.hook().url, "filter": [condition]}
    assert api.post("/v1/endpoints", new, expect=422)["field"] == f"filter[0].{field}"
