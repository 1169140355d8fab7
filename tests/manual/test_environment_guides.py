"""The guides to a test mode and to REST hooks."""

from tests.support.api import Api


def test_use_a_test_mode(reading, stack, hook):
    reader = reading("guides/use-a-test-mode.md").run("put_environment")
    assert hook.wait()[0].json["environment"] == "test"
    assert stack.api.every("/v1/events", customer="acme") == []
    Api(stack.url, reader.run().names["key"]).get("/v1/events", expect=401)


def test_offer_rest_hooks(reading, acme, hook):
    reader = reading("guides/offer-rest-hooks.md").run("create_key").run("create_endpoint")
    assert acme.emit()["id"] == hook.wait()[0].event_id
    reader.run()
    assert acme.api.every("/v1/endpoints", customer="acme") == []
