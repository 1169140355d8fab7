"""The response headers of a page that shows what strangers wrote."""

from collections.abc import Sequence


def protective(
    *, image_origins: Sequence[str] = (), frame_origins: Sequence[str] = (), referrer: str = "no-referrer"
) -> dict[str, str]:
    policy = {
        "default-src": "'none'",
        "script-src": "'self'",
        "style-src": "'self'",
        "connect-src": "'self'",
        "img-src": " ".join(["'self'", *image_origins]),
        "form-action": "'self'",
        "base-uri": "'none'",
        "frame-ancestors": " ".join(frame_origins) or "'none'",
    }
    return {
        "Content-Security-Policy": "; ".join(map(" ".join, policy.items())),
        "Referrer-Policy": referrer,
        "X-Content-Type-Options": "nosniff",
        "X-Robots-Tag": "noindex",
    }
