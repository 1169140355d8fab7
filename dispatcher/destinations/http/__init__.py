"""Webhooks: a POST to the customer's URL."""

from dispatcher.contract import urls
from dispatcher.destinations.interface import Kind

KIND = Kind(
    "Webhook",
    "We POST each event to a URL of yours.",
    f"{__name__}.destination:Http",
    lambda url: [urls.parse(url).origin],
    "https://example.com/webhooks",
    "Where we POST events. For Basic auth, put `user:password@` before the host.",
)
