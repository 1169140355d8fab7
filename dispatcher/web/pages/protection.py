"""Applies the CSRF check and the response headers to the portal and the console."""

from urllib.parse import urlsplit

import flask
from flask import Flask, Response, request
from flask.sessions import SecureCookieSession, SessionInterface, SessionMixin

from dispatcher.base import tokens
from dispatcher.base.vault import Vault
from dispatcher.pagekit import csrf, headers
from dispatcher.web.context import services
from dispatcher.web.pages.site import site

LARGEST_FORM = 256 << 10


class _Unsaved(SessionInterface):
    """Each site keeps its own cookie, so Flask's session only carries `bind_forms_to` through a request."""

    def open_session(self, app: Flask, request: flask.Request) -> SecureCookieSession:
        return SecureCookieSession()

    def save_session(self, app: Flask, session: SessionMixin, response: Response) -> None:
        pass


def install(app: Flask, vault: Vault) -> None:
    app.session_interface = _Unsaved()
    # itsdangerous signs with its last key. A form lasts as long as its session.
    app.config.update(WTF_CSRF_SECRET_KEY=vault.keys_for("csrf")[::-1], WTF_CSRF_TIME_LIMIT=None)
    app.after_request(_add_headers)


def bind_forms_to(session_token: str) -> None:
    """A form's token is then worth nothing in any other session or portal."""
    flask.session["csrf_token"] = tokens.digest(f"forms of {session_token}")


def require_csrf_token() -> None:
    request.max_content_length = LARGEST_FORM
    csrf.require_token()


def is_https() -> bool:
    return services().settings.public_url.startswith("https:")


def _add_headers(response: Response) -> Response:
    if site() is not None:
        settings = services().settings
        logo = urlsplit(settings.product_logo_url or "")
        response.headers.update(
            headers.protective(
                image_origins=[f"{logo.scheme}://{logo.netloc}"] if logo.netloc else (),
                frame_origins=settings.frame_origins if site() == "portal" else (),
            )
        )
    return response
