"""Ties a form to the session that was shown it.

The tokens are Flask-WTF's, so the inbox page also passes the `CSRFProtect` of an app that mounts it.
"""

from flask import request
from flask_wtf.csrf import generate_csrf, validate_csrf
from wtforms import ValidationError

from dispatcher.common.errors import Forbidden


def token() -> str:
    return str(generate_csrf())


def require_token() -> None:
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return
    try:
        validate_csrf(request.form.get("csrf_token"))
    except ValidationError:
        raise Forbidden(
            "This form is from an earlier session, so nothing was changed. Go back, reload it and try again.",
            code="stale_form",
        ) from None
