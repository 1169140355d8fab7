"""How to read an endpoint that is no webhook: a program to copy, and a poll token."""

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.common import tokens
from dispatcher.contract.inputs import MASK
from dispatcher.destinations import kinds
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.endpoints.polling import tokens as poll_tokens
from dispatcher.web.context import services
from dispatcher.web.pages import forms, protection
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


@customer_pages.route("/endpoints/<endpoint_id>/consume", methods=["GET", "POST"])
def consume(endpoint_id: str) -> ResponseReturnValue:
    found = endpoints.get(services(), actor(), endpoint_id)
    if request.method == "POST":
        once = forms.once(request.form) or tokens.new("form")
        poll_tokens.create(
            services(), actor(), endpoint_id, _token_of(endpoint_id, once), forms.seen(request.form)
        )
        return go(to("consume", endpoint_id=endpoint_id, made=protection.glimpse_of(once)))
    if found.kind == kinds.DEFAULT:
        return show("pages/verifying.html")
    made = protection.glimpsed(request.args.get("made", ""))
    token = made and _token_of(endpoint_id, made)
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


def _token_of(endpoint_id: str, form: str) -> str:
    """A form that is sent twice makes one token, and both answers can show it although it is not stored."""
    return f"{poll_tokens.PREFIX}_{protection.session_secret(f'token of {endpoint_id} {form}')}"
