"""The theme that a portal link asks for.

The theme travels in the link's query, and then in a cookie.
It grants nothing, so it is not stored with the link: it holds on the page that says the link has expired,
or that the database is down, and the product's own script may change it.
"""

from typing import Any, NamedTuple, get_args

from flask import request

from dispatcher.common import tokens
from dispatcher.contract.fields import Theme
from dispatcher.web.pages.site import PORTAL_COOKIES, site

COOKIE_SUFFIX = "_look"
# What a page that framed Svix's portal adds to a link.
_SVIX_THEMES = {"true": "dark", "false": "light"}


class PortalTheme(NamedTuple):
    name: str = "auto"
    hide_header: bool = False

    @property
    def query(self) -> dict[str, Any]:
        theme = {"theme": self.name} if self.name != "auto" else {}
        return theme | ({"hide_header": "true"} if self.hide_header else {})

    def cookie(self, token: str) -> str:
        """It names its link, so that the theme of an earlier one does not linger."""
        return f"{self.name}.{self.hide_header:d}.{tokens.digest(token)[:12]}"


_ALL = [PortalTheme(theme, hide_header) for theme in get_args(Theme) for hide_header in (False, True)]


def requested() -> PortalTheme:
    name = request.args.get("theme") or _SVIX_THEMES.get(request.args.get("darkMode", ""), "")
    return PortalTheme(name if name in get_args(Theme) else "auto", request.args.get("hide_header") == "true")


def current() -> PortalTheme:
    if site() != "portal":
        return PortalTheme()
    for name in PORTAL_COOKIES:
        if token := request.cookies.get(name):
            stored = request.cookies.get(name + COOKIE_SUFFIX)
            return next((each for each in _ALL if stored and each.cookie(token) == stored), PortalTheme())
    return requested()  # The link was rejected, or the browser keeps no cookie.
