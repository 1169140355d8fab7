"""Where a letter's link leads. It needs no visit, and opens none."""

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.operations import customer_settings
from dispatcher.web.context import services
from dispatcher.web.pages.site import show


def unsubscribe() -> ResponseReturnValue:
    """Only a POST does it, since scanners open links. A mail program's has no form's token (RFC 8058)."""
    is_done = request.method == "POST"
    step = customer_settings.unsubscribe if is_done else customer_settings.subscription_of
    subscription = step(services(), request.args.get("token", "").strip())
    return show("pages/unsubscribe.html", address=subscription.address, is_done=is_done)
