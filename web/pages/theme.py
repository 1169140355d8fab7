"""How the portal looks: the product's colour, and the theme that a link asks for.

The theme travels in the link's query, and then in a cookie.
It grants nothing, so it is not stored with the link: it holds on the page that says the link has expired,
or that the database is down, and the product's own script may change it.
"""

from typing import Any, NamedTuple, get_args

from flask import Response, request

from dispatcher.common import tokens
from dispatcher.contract.fields import Theme
from dispatcher.web.context import services
from dispatcher.web.pages.site import PORTAL_COOKIES, site

COOKIE_SUFFIX = "_look"
# What a page that framed Svix's portal adds to a link.
_SVIX_THEMES = {"true": "dark", "false": "light"}
_Color = tuple[float, ...]

# WCAG asks for 4.5 to 1; the rest is for the tinted panels that links also sit on.
_CONTRAST = 5.4
_WHITE, _BLACK, _DARK_PAGE = (255, 255, 255), (0, 0, 0), (22, 24, 29)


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


def stylesheet() -> Response:
    """The product's colour, adjusted until text in it can be read in either theme."""
    color = tuple(bytes.fromhex(services().settings.product_color[1:]))
    light, dark = _readable(color, _WHITE, _BLACK), _readable(color, _DARK_PAGE, _WHITE)
    rules = f":root {{ --accent: {light}; --accent-on-dark: {dark} }}\n"
    return Response(rules, mimetype="text/css", headers={"Cache-Control": "max-age=300"})


def _readable(color: _Color, page: _Color, towards: _Color) -> str:
    mixes = (
        tuple(round(ours + (theirs - ours) * share / 50) for ours, theirs in zip(color, towards, strict=True))
        for share in range(51)
    )
    return "#" + bytes(next(mix for mix in mixes if _contrast(mix, page) >= _CONTRAST)).hex()


def _contrast(*colors: _Color) -> float:
    darker, lighter = sorted(map(_luminance, colors))
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(color: _Color) -> float:
    red, green, blue = (
        part / 3294.6 if part <= 10 else ((part / 255 + 0.055) / 1.055) ** 2.4 for part in color
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
