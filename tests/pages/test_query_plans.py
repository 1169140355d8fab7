"""The pages' own queries must reach the log through an index, whatever its size."""

import re

from sqlalchemy import Engine, event

from dispatcher.contract.inputs import AuditQuery, DeliveryQuery
from dispatcher.core import audit
from dispatcher.core.access import SYSTEM, Actor
from dispatcher.operations import deliveries
from dispatcher.operations.reports import overview, search
from tests.pages.visitors import failed_delivery

GROWING = r"webhook_(?:events|event_references|deliveries|attempts|audit_log)\b"


def test_search_overview_and_audit_filters_scan_nothing_that_grows(stack, customer, sink):
    names, services = failed_delivery(customer, sink, references=["ORD-1"]), stack.services
    statements = {}

    def note(_connection, _cursor, statement, parameters, *_):
        if re.search(GROWING, statement):
            statements[statement] = parameters

    event.listen(Engine, "before_cursor_execute", note)
    try:
        for actor in (SYSTEM, Actor("portal", "customer", customer.id)):
            for typed in (names["event_id"], names["delivery_id"], "ORD-1", "example.com/hook"):
                search.search(services, actor, typed)
            for query in (DeliveryQuery(event=names["event_id"]), DeliveryQuery(reference="ORD-1")):
                assert deliveries.list_deliveries(services, actor, query).data
        overview.of_installation(services, SYSTEM)
        overview.loads(services, SYSTEM, [names["endpoint_id"]])
        for query in (AuditQuery(actor="cli:ada"), AuditQuery(action="secret.revealed")):
            audit.list_entries(services, SYSTEM, query)
    finally:
        event.remove(Engine, "before_cursor_execute", note)

    assert len(statements) > 12
    is_sqlite = services.database.is_sqlite
    with services.database.write() as connection:
        if not is_sqlite:  # Its tables are so small here that a scan would be the planner's best choice.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        for statement, parameters in statements.items():
            explaining = f"EXPLAIN {'QUERY PLAN' * is_sqlite} {statement}"
            plan = "\n".join(row[-1] for row in connection.exec_driver_sql(explaining, parameters))
            # The oldest event of all is the first entry of an index, which SQLite calls a scan.
            scans = re.findall(rf"(?:SCAN|Seq Scan on) {GROWING}(?! USING COVERING INDEX \w+_by_time)", plan)
            assert not scans, (statement, plan)
            assert not re.search(r"deliveries_by_customer\b", plan), (statement, plan)
