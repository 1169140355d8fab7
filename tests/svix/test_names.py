"""What it costs our own API to take applications' ids."""

from dispatcher.web.app import create_app
from tests.support.costs import watching
from tests.svix.conftest import App


def test_a_batch_looks_up_all_its_application_ids_at_once(stack):
    apps = [App(stack) for _ in range(3)] * 10
    events = [{"customer": each, "type": "a", "data": 1} for each in [*(app.id for app in apps), 7]]
    client = create_app(stack.services).test_client()
    with watching(stack.services) as (statements, _):
        response = client.post(
            "/v1/events/batch", json={"events": events}, headers={"Authorization": f"Bearer {stack.api.key}"}
        )
    assert [each["customer"] for each in response.json["data"]] == [*(app.uid for app in apps), "7"]
    assert sum(apps[0].id in str(parameters) for _, parameters in statements) == 1
