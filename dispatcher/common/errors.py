"""The errors that an operation raises. The API, the pages and the CLI each render these their own way."""


class Problem(Exception):
    """`code` is stable for programs; `detail` names the cause and the remedy for people."""

    status = 500
    code = "internal_error"
    # In seconds, for the statuses 429 and 503.
    retry_after = 1

    def __init__(self, detail: str, *, code: str | None = None, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}" if self.field else self.detail

    def within(self, parent: str) -> "Problem":
        """The same problem, seen from the document that holds the invalid one at `parent`."""
        field = f"{parent}.{self.field}" if self.field else parent
        return type(self)(self.detail, code=self.code, field=field)


class Malformed(Problem):
    status = 400
    code = "malformed_json"


class Unauthenticated(Problem):
    status = 401
    code = "unauthenticated"


class Forbidden(Problem):
    status = 403
    code = "forbidden"


class NotFound(Problem):
    status = 404
    code = "not_found"


class TooSlow(Problem):
    status = 408
    code = "request_timeout"


class Conflict(Problem):
    status = 409
    code = "conflict"


class TooLarge(Problem):
    status = 413
    code = "too_large"


class Invalid(Problem):
    status = 422
    code = "invalid_field"


class Throttled(Problem):
    status = 429
    code = "throttled"


class Unavailable(Problem):
    """Our own infrastructure failed. Trying again later is safe."""

    status = 503
    code = "unavailable"


class Overloaded(Unavailable):
    """Rejected before anything was done, so that others are served."""

    code = "overloaded"


class Locked(Unavailable):
    """Another connection holds a lock that the work needs."""

    code = "locked"


class QueryTimeout(Unavailable):
    """A statement was stopped, since it ran for too long."""

    code = "query_timeout"


class Damaged(Unavailable):
    """The database cannot read or write some of its data. That may be one row, or the whole disk."""


class Misconfigured(Problem):
    """A setting or the installation is wrong, so the process cannot start."""

    code = "misconfigured"


LOAD_SHEDDING = (Overloaded, Locked, QueryTimeout, TooSlow)


def outage_reason(error: BaseException | None) -> str:
    """The driver's first line, for operators. Later lines may quote rows."""
    return str(getattr(error, "orig", error)).partition("\n")[0]
