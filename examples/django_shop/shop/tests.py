"""They need no dispatcher: `python manage.py test`."""

from django.db import connection
from django.test import TestCase

from dispatcher import testing


class WebhookTests(TestCase):
    def test_an_order_emits_an_event(self):
        self.client.post("/", {"quantity": 3})
        [event] = testing.outbox_events(connection)
        assert (event.customer, event.type, event.data["quantity"]) == ("acme", "order.placed", 3)

    def test_a_refused_order_emits_nothing(self):
        self.assertContains(self.client.post("/", {"quantity": 11}), "not that many", status_code=422)
        assert testing.outbox_events(connection) == []

    def test_the_page_frames_the_merchants_own_portal(self):
        with testing.capture():
            self.assertContains(self.client.get("/webhooks"), "customer=acme")
