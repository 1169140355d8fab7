import codecs
import csv
import io
import json

import pytest
import requests

from tests.pages.visitors import Visitor, portal_link


def test_a_csv_starts_with_one_byte_order_mark_and_json_lines_with_none(staff_as, portal, customer, sink):
    customer.endpoint(sink.hook())
    customer.emit(references=["Müller-注文"])
    staff = staff_as("viewer")
    for download in (
        staff.get("audit-log.csv", customer=customer.id),
        staff.get("deliveries.csv", type="none.such"),
        portal.get("deliveries.csv"),
    ):
        assert download.content.startswith(codecs.BOM_UTF8 + b'"')
        assert download.content.count(codecs.BOM_UTF8) == 1
    [row] = csv.DictReader(io.StringIO(download.content.decode("utf-8-sig")))
    assert row["references"] == "Müller-注文"
    lines = staff.get("audit-log.jsonl", customer=customer.id).content.decode().splitlines()
    assert json.loads(lines[0])["customer"] == customer.id


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_an_export_that_fails_halfway_is_cut_off_and_logged_like_any_request(start_stack):
    stack = start_stack(workers=0)
    customer, visitor = stack.customer(), Visitor(stack)
    customer.endpoint("https://never-called.loopback.test/")
    customer.emit_many(300)
    with stack.services.database.write() as connection:
        oldest = "SELECT min(id) FROM webhook_deliveries"
        connection.exec_driver_sql(
            f"UPDATE webhook_deliveries SET next_attempt_at = 'unreadable' WHERE id = ({oldest})"
        )
    visitor.open(portal_link(customer))
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        visitor.get("deliveries.csv")
    assert "request_fault" in stack.web.output
    assert "Traceback" not in stack.web.output
