"""Svix's API has no versions of its own, and must still send and show an endpoint's shape."""

from contextlib import closing
from unittest import mock

from alembic import command
from sqlalchemy import column, table

from dispatcher.common import clock
from dispatcher.db import migrate
from dispatcher.db.columns import Timestamp
from dispatcher.db.database import Database
from tests.support.api import Api
from tests.support.stack import Stack
from tests.versions.invoices import OLDEST, SHAPES, V2, describe, shape_in


def test_an_example_and_the_log_have_the_endpoints_shape(customer, sink):
    describe(customer.api)
    hook, other = sink.hook(), sink.hook()
    pinned, oldest = (
        customer.endpoint(each, version=version)["id"] for each, version in ((hook, "V2"), (other, None))
    )
    app = Api(f"{customer.api.url}/api/v1/app/{customer.id}", customer.api.key, customer.api.environment)
    customer.emit(**SHAPES)
    customer.settle()
    for endpoint, shape in ((pinned, V2), (oldest, OLDEST)):
        assert app.get(f"/endpoint/{endpoint}/msg", with_content="true")["data"][0]["payload"] == shape
        assert app.get(f"/attempt/endpoint/{endpoint}", with_msg="true")["data"][0]["msg"]["payload"] == shape

    example = app.post(f"/endpoint/{pinned}/send-example", {"eventType": "invoice.paid"})
    app.post(f"/msg/{example['id']}/endpoint/{oldest}/resend")
    assert shape_in(hook.wait(2)[1].json) == shape_in(other.wait(2)[1].json) == ("v2", V2)


def test_the_upgrade_keeps_svixs_numbered_schemas_apart_from_payload_versions(database_url, tmp_path, sink):
    upgrade, times = command.upgrade, dict.fromkeys(["created_at", "updated_at"], clock.now())
    old = {"name": "a", "description": "", "versions": b'{"1":{"type":"object"},"2":{"type":"array"}}'}
    types = table("webhook_event_types", *map(column, old), *(column(each, Timestamp()) for each in times))
    with closing(Database(database_url)) as database:
        with mock.patch.object(command, "upgrade", lambda config, _: upgrade(config, "0018")):
            migrate.upgrade(database, "sender")
        with database.write() as connection:
            connection.execute(types.insert(), old | times)
    with Stack(database_url, tmp_path, workers=0) as stack:
        schemas, entry = stack.api.get("/api/v1/event-type/a")["schemas"], stack.api.get("/v1/event-types/a")
        assert schemas == entry["svix_schemas"] == {"1": {"type": "object"}, "2": {"type": "array"}}
        assert entry["versions"] is stack.customer().endpoint(sink.hook())["version"] is None
