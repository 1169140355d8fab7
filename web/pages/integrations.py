"""The keys that a customer gives to Zapier and the like."""

from collections import Counter

from flask import Response, g, request

from dispatcher.common.errors import Conflict, Invalid, Problem
from dispatcher.contract import documents
from dispatcher.contract.administration import NewKey
from dispatcher.operations.accounts import keys
from dispatcher.web.context import services
from dispatcher.web.pages import forms, reveals
from dispatcher.web.pages.endpoints import every_endpoint
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


@customer_pages.route("/integrations", methods=["GET", "POST"])
def integrations() -> Response:
    if request.method != "POST":
        return _show()
    actor().require("secrets")
    token, made = reveals.new_token(keys.PREFIX)
    try:
        given = {**forms.filled(request.form, "name"), "scope": "integration", "customer": g.customer_id}
        keys.create(services(), actor(), documents.convert(given, NewKey), token)
    except (Invalid, Conflict) as problem:
        return _show(problem)
    return go(to("integrations", made=made))


@customer_pages.post("/integrations/<key_id>/revoke")
def revoke_integration(key_id: str) -> Response:
    keys.revoke(services(), actor(), key_id, only_integration=True)
    return go(to("integrations", done="revoked"))


def _show(problem: Problem | None = None) -> Response:
    return show(
        "pages/integrations.html",
        problem=problem,
        keys=keys.list_integrations(services(), actor()),
        endpoints=Counter(each.integration for each in every_endpoint()),
        token=reveals.token_just_made(keys.PREFIX),
    )
