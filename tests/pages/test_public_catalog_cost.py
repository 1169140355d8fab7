"""The public catalog needs no key, so asking for it again must be cheap."""

import pytest

from dispatcher.web.app import create_app
from tests.support.costs import watching


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_the_schemas_are_read_once_for_each_change_of_the_catalog(start_stack):
    stack = start_stack(workers=0, DISPATCHER_PUBLIC_CATALOG=1)
    stranger = create_app(stack.services).test_client()
    for field in ("total", "currency"):
        stack.api.call("PUT", "/v1/event-types/invoice.paid", {"schema": {"required": [field]}})
        with watching(stack.services) as (statements, _):
            for _ in range(3):
                assert field in stranger.get("/catalog/openapi.json").text
        assert sum("schema" in sql for sql, *_ in statements) == 1
