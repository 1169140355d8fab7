"""Which endpoints are on each payload version."""

from flask import Response, request

from dispatcher.contract import documents
from dispatcher.contract.inputs import EndpointQuery
from dispatcher.operations.reports import version_use
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor, show
from dispatcher.web.pages.versions import OLDEST
from dispatcher.web.staff.console import blueprint


@blueprint.get("/versions")
def version_list() -> Response:
    """It lists the endpoints of the version that the query names, or else of the oldest that has any."""
    uses = version_use.list_versions(services(), actor())
    given = forms.filled(request.args, "version", "cursor")
    given.setdefault("version", next((each.version for each in uses if each.endpoints), None))
    query = documents.convert(
        given | ({"version": None} if given["version"] == OLDEST else {}), EndpointQuery
    )
    page = version_use.list_endpoints(services(), actor(), query) if uses else None
    return show("staff/versions.html", uses=uses, chosen=query.version, page=page, oldest=OLDEST)
