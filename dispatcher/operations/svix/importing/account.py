"""Reads a live account through Svix's API. It only ever sends GET."""

import time
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import requests
import tenacity

from dispatcher.common import clock, retries, tokens
from dispatcher.common.errors import Forbidden, Invalid, Misconfigured, NotFound, Unavailable
from dispatcher.contract import documents
from dispatcher.contract.fields import Id
from dispatcher.destinations.http.statuses import retry_after
from dispatcher.operations.svix.shapes.inputs import Body

B = TypeVar("B", bound=Body)
# An object in one of Svix's responses.
Source = dict[str, Any]

# Svix's ids have this many characters after the prefix, and those that we make for ourselves never do.
ID_LENGTH = 27
_TIMEOUT = 30
_TRIES_IN_AN_OUTAGE = 6
_LONGEST_WAIT = 300
# Routes that Svix keeps for its own pages may give 401 to a token that reads all the rest.
_NOT_ALLOWED = (Forbidden, Misconfigured)


class _List(msgspec.Struct):
    data: list[Source]
    done: bool
    iterator: str | None = None


class Account:
    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url.rstrip("/").removesuffix("/api/v1"), token
        self.token_id = "token:" + tokens.digest(f"{self._url} {token}")
        # By route, for the optional ones that the token may not read.
        self.forbidden: dict[str, str] = {}
        self._session = requests.Session()
        self._session.auth = self._authorize  # A plain header would lose to an entry in ~/.netrc.

    def every(self, path: str, **query: str) -> Iterator[Source]:
        while True:
            try:
                page = self.get(path, _List, limit="250", **query)
            except NotFound as error:
                if "iterator" in query:  # Or half a list would pass for a server that has none.
                    raise Forbidden(str(error)) from None
                raise
            yield from page.data
            if page.done or not page.iterator or page.iterator == query.get("iterator"):
                return
            query["iterator"] = page.iterator

    def optional(self, owner: str, route: str = "") -> Source | None:
        """For what not every server, plan or token has. Empty if there is none, and None if forbidden."""
        try:
            return dict(self.get(owner + route) or {})
        except NotFound:
            return {}
        except _NOT_ALLOWED as error:
            self._note(route or owner, error)
            return None

    def optional_list(self, owner: str, route: str = "") -> Iterator[Source]:
        try:
            yield from self.every(owner + route)
        except NotFound:
            pass
        except _NOT_ALLOWED as error:
            self._note(route or owner, error)

    def _note(self, route: str, error: Exception) -> None:
        reason = str(error) if isinstance(error, Forbidden) else "Svix did not show it."
        self.forbidden.setdefault(route, reason)

    @retries.retry(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_exponential(multiplier=0.25),
        stop=tenacity.stop_after_attempt(_TRIES_IN_AN_OUTAGE),
        reraise=True,
    )
    def get(self, path: str, kind: Any = Source, **query: str) -> Any:
        """NotFound stands for anything that this server does not have."""
        response = self._unthrottled(path, query)
        if response.status_code == 401:
            raise Misconfigured(
                "was refused. Check it, and that --url is its region's.", field="SVIX_AUTH_TOKEN"
            )
        if response.status_code in (400, 404, 405, 501):
            raise NotFound(f"Svix answered {response.status_code} for {path}.")
        if 400 <= response.status_code < 500:
            raise Forbidden(f"Svix refused to show {path} ({response.status_code}).")
        if response.status_code >= 500:
            raise Unavailable(f"Svix answered {response.status_code} for {path}. Run the import again later.")
        try:
            return msgspec.json.decode(response.content, type=kind)
        except msgspec.DecodeError:
            raise Misconfigured(f"does not answer as Svix's API does, at {path}.", field="--url") from None

    def _unthrottled(self, path: str, query: dict[str, str]) -> requests.Response:
        """Waits out every 429."""
        url, wait = self._url + (path if "/api/v1/" in path else f"/api/v1{path}"), 0.5
        while True:
            try:
                response = self._session.get(url, params=query, timeout=_TIMEOUT, allow_redirects=False)
            except requests.RequestException as error:
                raise Unavailable(
                    f"Svix did not answer ({type(error).__name__}). Check --url, and run it again."
                ) from None
            if response.status_code != 429:
                return response
            asked = retry_after(response.headers.get("Retry-After", ""), clock.now())
            time.sleep(wait := min(asked or wait * 2, _LONGEST_WAIT))

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def is_from_svix(made_id: str | None) -> bool:
    return len((made_id or "").partition("_")[2]) == ID_LENGTH


def read(source: Source, kind: type[B]) -> B:
    """A response has more fields than the request that would create it, and may have `[]` for none."""
    wanted = {
        name: source[name] for name in kind.__struct_encode_fields__ if source.get(name) not in (None, [], {})
    }
    return documents.decode(msgspec.json.encode(wanted), kind)


def checked_id(given: str) -> str:
    try:
        return str(msgspec.convert(given, Id))
    except msgspec.ValidationError:
        raise Invalid("is not one that Svix makes.", field="id") from None
