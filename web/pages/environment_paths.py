"""Outside `live`, a page's path names its environment, as in /staff/~test/events and /portal/~test/acme/.

So each tab stays in its own environment, a link opens in the right one, and two portals' cookies stay apart.
"""

from typing import Any

from flask import Flask, g

from dispatcher.contract.environments import LIVE

_PORTAL, _CONSOLE = "portal.customer.", "staff."
# The pages about what all environments share.
_SHARED = ("sign_in", "members", "environments")


def install(app: Flask) -> None:
    """After the blueprints, since it gives each of their pages a second path."""
    for rule in list(app.url_map.iter_rules()):
        module = app.view_functions[rule.endpoint].__module__.rpartition(".")[2]
        if rule.endpoint.startswith((_PORTAL, _CONSOLE)) and module not in _SHARED:
            _, site, rest = rule.rule.split("/", 2)
            app.add_url_rule(f"/{site}/~<environment>/{rest}", rule.endpoint, methods=rule.methods)

    @app.url_value_preprocessor
    def take(endpoint: str | None, values: dict[str, Any] | None) -> None:
        is_page = endpoint and endpoint.startswith((_PORTAL, _CONSOLE))
        g.environment_name = values.pop("environment", LIVE) if values and is_page else LIVE

    @app.url_defaults
    def keep(endpoint: str, values: dict[str, Any]) -> None:
        """Links stay in the page's environment, unless they name one."""
        name = values.pop("environment", None) or g.get("environment_name", LIVE)
        if name != LIVE and app.url_map.is_endpoint_expecting(endpoint, "environment"):
            values["environment"] = name
