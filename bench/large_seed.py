"""The database of a large installation, written in SQL: a long log, many customers and a large catalog."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import text

from bench import seed
from bench.installation import Installation
from bench.rig import Rig
from dispatcher.common.encryption import Encryptor
from dispatcher.db.database import Database
from tests.pages.visitors import PASSWORD
from tests.support.stack import SECRET_KEY

DELIVERIES, CUSTOMERS, TYPES, AUDIT_ENTRIES = 3_000_000, 50_000, 1000, 600_000
STAFF = "bench@example.com"

# Copies of the rows that the API made for the big customer, so that they suit any checkout's columns.
_CUSTOMERS = [
    "UPDATE webhook_customers SET created_at = now() - interval '60 days'",
    "UPDATE webhook_endpoints SET created_at = now() - interval '60 days'",
    f"""
    INSERT INTO webhook_customers SELECT copy.*
    FROM webhook_customers c, generate_series(0, :customers - 1) n,
        jsonb_populate_record(c, jsonb_build_object('id', 'c' || n)) copy
    WHERE c.id = '{seed.BIG}'""",
    f"""
    INSERT INTO webhook_endpoints SELECT copy.*
    FROM webhook_endpoints e, unnest(CAST(:credentials AS text[])) WITH ORDINALITY AS each (credentials, n),
        jsonb_populate_record(e, jsonb_build_object(
            'id', left(e.id, -20) || left(md5(n::text), 20), 'customer_id', 'c' || n - 1,
            'url', e.url || n, 'credentials', each.credentials
        )) copy
    WHERE e.customer_id = '{seed.BIG}'""",
]
_TYPE = """
    INSERT INTO webhook_event_types (name, description, schema, example, "group", created_at, updated_at)
    VALUES (:name, :description, :schema, :example, :group, now(), now())"""
# Five in six are the big customer's.
_AUDIT_LOG = f"""
    INSERT INTO webhook_audit_log (id, actor, action, customer_id, target, before, after)
    SELECT 'aud_' || lpad(to_hex((extract(epoch FROM now()) * 1e6)::bigint - n * 2000000::bigint), 13, '0')
            || left(md5(n::text), 20),
        (ARRAY['portal:user' || n % 40 || '@example.com', 'key:backend', 'staff:{STAFF}'])[1 + n % 7 % 3],
        'endpoint.updated', e.customer_id, e.id,
        json_build_object('description', 'Orders, version ' || n + 1),
        json_build_object('description', 'Orders, version ' || n)
    FROM generate_series(CAST(:entries AS int), 1, -1) n JOIN webhook_endpoints e
        ON e.customer_id = CASE WHEN n % 6 > 0 THEN '{seed.BIG}' ELSE 'c' || n / 6 % :customers END
    ORDER BY n DESC"""


def database(rig: Rig, checkout: Path) -> str:
    """Returns its URL. It lasts as long as `rig`."""
    started, url, customers = time.monotonic(), rig.enter_context(rig.database()), rig.scaled(CUSTOMERS)
    with Installation(checkout, rig, 0, DATABASE_URL=url, WEB_CONCURRENCY=1) as site:
        site.add_endpoints(rig.urls("instant", 1), "small")
        site.api.post("/v1/endpoints", {"customer": seed.BIG, "url": rig.urls("instant", 1)[0]})
        site.cli("staff", "add", STAFF, "--password-stdin", input=PASSWORD)
    values = seed.values_for(range(rig.scaled(DELIVERIES)), "c", customers, "succeeded", failed_in_101=2)
    values |= {"types": rig.scaled(TYPES), "big_in_3": 1, "entries": rig.scaled(AUDIT_ENTRIES)}
    values["data"] = seed.SMALL_DATA
    with closing(Database(url)) as opened:
        _add_customers(opened, customers)
        with opened.write() as connection:
            connection.execute(text(_TYPE), [_event_type(n) for n in range(rig.scaled(TYPES))])
        seed.large_log(opened, values, _AUDIT_LOG)
    print(f"  {checkout.name}: seeded in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return url


def _add_customers(database: Database, count: int) -> None:
    encryptor = Encryptor([SECRET_KEY])
    with database.write() as connection:
        plain = encryptor.decrypt(
            connection.scalar(text("SELECT credentials FROM webhook_endpoints LIMIT 1"))
        )
        # Each is encrypted anew, or a worker's cache would have to hold only one.
        values = {"customers": count, "credentials": [encryptor.encrypt(plain) for _ in range(count)]}
        for statement in [*_CUSTOMERS, "ANALYZE webhook_endpoints"]:
            connection.execute(text(statement), values)


def _event_type(number: int) -> dict[str, object]:
    """With 40 described fields, some of them nested. No two schemas are equal."""
    kinds = [
        ({"type": "string", "maxLength": 200}, "in_1042"),
        ({"type": "integer", "minimum": 0}, 4200),
        ({"type": "string", "format": "date-time"}, "2026-01-31T09:30:00Z"),
        ({"type": "string", "enum": ["draft", "open", "paid", "void"]}, "paid"),
    ]

    def fields(prefix: str, count: int) -> tuple[dict[str, object], dict[str, object]]:
        chosen = {f"{prefix}_{n}": kinds[n % len(kinds)] for n in range(count)}
        meaning = "The `{}` of invoice kind {}, as it was when the event occurred."
        properties = {
            name: {**rule, "description": meaning.format(name, number)} for name, (rule, _) in chosen.items()
        }
        schema = {"type": "object", "properties": properties, "required": list(chosen)[:4]}
        return schema, {name: example for name, (_, example) in chosen.items()}

    (schema, example), (payer, a_payer), (line, a_line) = (
        fields("field", 20),
        fields("payer", 8),
        fields("line", 10),
    )
    schema["properties"] |= {"payer": payer, "lines": {"type": "array", "items": line}}
    return {
        "name": f"invoice.kind{number}",
        "description": f"An invoice of kind {number} has changed. It is sent once the change is **final**.",
        "schema": json.dumps(schema).encode(),
        "example": json.dumps(example | {"payer": a_payer, "lines": [a_line] * 2}).encode(),
        "group": f"Product {number // 25}",
    }
