"""Lets the page after a form show a secret, to that browser and for a minute, with no secret in its URL."""

import hmac

from flask import g, request
from itsdangerous import BadData, URLSafeTimedSerializer

from dispatcher.common import tokens
from dispatcher.web.context import services
from dispatcher.web.pages import forms

_SHOWN_SECONDS = 60


def sign(subject: str) -> str:
    return URLSafeTimedSerializer(_session_secret("reveal")).dumps(subject)


def verify(signed: str) -> str | None:
    """The subject, if this session signed it within the last minute."""
    try:
        return str(URLSafeTimedSerializer(_session_secret("reveal")).loads(signed, max_age=_SHOWN_SECONDS))
    except BadData:
        return None


def new_token(prefix: str) -> tuple[str, str]:
    """The token that the posted form creates, and the query parameter `made` for the page that shows it."""
    form_id = forms.once() or tokens.new("form")
    return _token_of(prefix, form_id), sign(form_id)


def token_just_made(prefix: str) -> str | None:
    form_id = verify(request.args.get("made", ""))
    return form_id and _token_of(prefix, form_id)


def _token_of(prefix: str, form_id: str) -> str:
    """A form that is sent twice makes one token, and both responses can show it although it is not stored."""
    return f"{prefix}_{_session_secret(f'token of {request.path} {form_id}')}"


def _session_secret(purpose: str) -> str:
    """The same whenever it is asked with one cookie, in any process, and unguessable to anyone else."""
    key = services().encryptor.keys_for("session secrets")[0]
    return hmac.digest(key, f"{g.session_token} {purpose}".encode(), "sha256").hex()
