"""Svix's API has no versions of its own, and must still send and show an endpoint's shape."""

from tests.support.api import Api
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
