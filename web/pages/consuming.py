"""How to read an endpoint that is no webhook: a program to copy, and a poll token."""

from flask import Response, request

from dispatcher.contract.inputs import MASK
from dispatcher.destinations import kinds
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.endpoints.polling import tokens as poll_tokens
from dispatcher.web.context import services
from dispatcher.web.pages import forms, reveals
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


@customer_pages.route("/endpoints/<endpoint_id>/consume", methods=["GET", "POST"])
def consume(endpoint_id: str) -> Response:
    found = endpoints.get(services(), actor(), endpoint_id)
    if request.method == "POST":
        new_token, made = reveals.new_token(poll_tokens.PREFIX)
        poll_tokens.create(services(), actor(), endpoint_id, new_token, forms.seen())
        return go(to("consume", endpoint_id=endpoint_id, made=made))
    if found.kind == kinds.DEFAULT:
        return show("pages/verifying.html")
    token = reveals.token_just_made(poll_tokens.PREFIX)
    endpoint_url = f"{services().settings.public_url}/v1/endpoints/{found.id}"
    program = None
    if MASK not in found.url.partition("?")[0]:
        program = kinds.consumer(
            found.kind,
            found.url,
            found.credentials or {},
            found.signature,
            endpoint_id=found.id,
            endpoint_url=endpoint_url,
        )
    return show(
        "pages/consume.html",
        endpoint=found,
        token=token if token and any(poll_tokens.holders(services(), [token])) else None,
        has_token=poll_tokens.exists(services(), actor(), endpoint_id),
        program=program,
    )
