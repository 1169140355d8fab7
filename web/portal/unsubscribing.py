"""The page behind an e-mail's link to unsubscribe. It needs no portal session, and opens none."""

from flask import Response, request

from dispatcher.operations.customers import customer_settings
from dispatcher.web.context import services
from dispatcher.web.pages import protection
from dispatcher.web.pages.site import show


def unsubscribe() -> Response:
    """Only a POST does it, since scanners open links. A mail program's has no form's token (RFC 8058)."""
    request.max_content_length = protection.LARGEST_FORM
    subscription = customer_settings.subscription_of(services(), request.args.get("token", "").strip())
    if request.method != "POST":
        state = "unsubscribed" if customer_settings.has_unsubscribed(services(), subscription) else "asked"
    elif request.form.get("subscribe"):
        state = "subscribed" if customer_settings.subscribe_again(services(), subscription) else "unlisted"
    else:
        customer_settings.unsubscribe(services(), subscription)
        state = "unsubscribed"
    return show("pages/unsubscribe.html", address=subscription.address, state=state)
