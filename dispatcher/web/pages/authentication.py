"""The form for an endpoint's OAuth2 and certificates, which can be tried before it is saved."""

from typing import Any

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.base.errors import Conflict, Invalid, NotFound, Problem, Throttled
from dispatcher.contract import documents
from dispatcher.contract.inputs import EndpointChange
from dispatcher.operations import endpoints, trials
from dispatcher.rules.outcomes import Outcome
from dispatcher.store.rows import POLL
from dispatcher.views import Endpoint
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor, customer_pages, go, show, to

_OAUTH2 = ("token_url", "client_id", "auth_method", "client_secret", "private_key", "key_id", "refresh_token")
_TLS = ("certificate", "key", "ca")


@customer_pages.route("/endpoints/<endpoint_id>/authentication", methods=["GET", "POST"])
def authentication(endpoint_id: str) -> ResponseReturnValue:
    current = endpoints.get(services(), actor(), endpoint_id)
    actor().require("manage")
    if current.kind == POLL:
        raise NotFound("Endpoints of this kind have no such setting.")
    if request.method != "POST":
        return _show(current, _as_form(current))
    try:
        change = documents.convert(
            {"oauth2": _oauth2(), "tls": forms.filled(request.form, *_TLS) or None}, EndpointChange
        )
        if "try" in request.form:
            return _show(
                current, request.form, tried=trials.request(services(), actor(), endpoint_id, change)
            )
        endpoints.update(services(), actor(), endpoint_id, change, forms.seen(request.form))
    except (Invalid, Conflict, Throttled) as problem:
        return _show(current, request.form, problem)
    return go(to("endpoint", endpoint_id=endpoint_id, done="saved"))


def _show(
    endpoint: Endpoint, form: Any, problem: Problem | None = None, tried: Outcome | None = None
) -> ResponseReturnValue:
    if problem and problem.field:
        problem.field = problem.field.removeprefix("oauth2.").removeprefix("tls.")
    status = problem.status if problem else 200
    return show(
        "pages/authentication.html", status, endpoint=endpoint, form=form, problem=problem, tried=tried
    )


def _as_form(endpoint: Endpoint) -> dict[str, str]:
    client = endpoint.oauth2
    return {
        "seen": endpoint.updated_at.isoformat(),
        **{name: getattr(client, name, None) or "" for name in _OAUTH2},
        **{name: getattr(endpoint.tls, name, None) or "" for name in _TLS},
        "scopes": " ".join((client and client.scopes) or ()),
        "params": forms.as_lines(client.params if client else None),
    }


def _oauth2() -> dict[str, Any] | None:
    values = forms.filled(request.form, *_OAUTH2)
    if not values.keys() & {"token_url", "client_id"}:
        return None
    # The form has a field for each method's secret, and only the chosen one counts.
    for unused in (
        ["client_secret"] if values.get("auth_method") == "private_key_jwt" else ["private_key", "key_id"]
    ):
        values.pop(unused, None)
    return values | {
        "scopes": forms.words(request.form.get("scopes", "")),
        "params": forms.pairs(request.form, "params", ":="),
    }
