"""CSRF tokens and response headers for both sites."""

from urllib.parse import urlsplit

from flask import Response, g, request
from itsdangerous import Signer

from dispatcher.base.errors import Forbidden
from dispatcher.web.context import services
from dispatcher.web.pages.site import site

LARGEST_FORM = 256 << 10


def csrf_token() -> str:
    """Signs the session's own token, so it is worth nothing in any other session or portal."""
    return _signer().get_signature(g.session_token).decode()


def require_csrf_token() -> None:
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return
    request.max_content_length = LARGEST_FORM
    if not _signer().verify_signature(g.session_token, request.form.get("csrf_token", "")):
        raise Forbidden(
            "This form is from an earlier session, so nothing was changed. Go back, reload it and try again.",
            code="stale_form",
        )


def is_https() -> bool:
    return services().settings.public_url.startswith("https:")


def add_headers(response: Response) -> Response:
    if site() is None:
        return response
    settings = services().settings
    logo = urlsplit(settings.product_logo_url or "")
    framers = settings.frame_origins if site() == "portal" else ()
    policy = {
        "default-src": "'none'",
        "script-src": "'self'",
        "style-src": "'self'",
        "connect-src": "'self'",
        "img-src": f"'self' {logo.scheme}://{logo.netloc}" if logo.netloc else "'self'",
        "form-action": "'self'",
        "base-uri": "'none'",
        "frame-ancestors": " ".join(framers) or "'none'",
    }
    response.headers["Content-Security-Policy"] = "; ".join(map(" ".join, policy.items()))
    response.headers["Referrer-Policy"] = "no-referrer"
    response.headers["X-Robots-Tag"] = "noindex"
    return response


def _signer() -> Signer:
    # itsdangerous signs with its last key.
    return Signer(services().vault.keys_for("csrf")[::-1])
