import codecs
import csv
import io
import json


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
