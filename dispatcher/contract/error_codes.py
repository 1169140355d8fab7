"""Every error code of the API under /v1. OpenAPI, /docs and the manual all show this table."""

# By HTTP status, then by code.
ERROR_CODES = {
    400: {
        "bad_request": "The request is not valid HTTP/1.1.",
        "malformed_json": "The body is not JSON in UTF-8.",
    },
    401: {"unauthenticated": "The API key is missing, wrong, expired or revoked."},
    403: {
        "forbidden": "The API key's scope does not allow this request.",
        "wrong_environment": "The API key does not work in the environment that the request names.",
    },
    404: {
        "not_found": "The object does not exist, or belongs to another customer or environment.",
        "unknown_environment": "The environment that the request names does not exist.",
    },
    405: {"method_not_allowed": "The path does not take this method."},
    408: {"request_timeout": "The body came too slowly, and nothing was stored."},
    409: {
        "idempotency_conflict": "The idempotency key or the id was already used for something different.",
        "uid_taken": "Another endpoint or event of this customer has the same `uid`.",
        "endpoint_disabled": "Nothing can be sent, because the endpoint is disabled.",
        "endpoint_deleted": "Nothing can be sent, because the endpoint was deleted.",
        "payload_erased": "The event's payload was erased.",
        "payload_unreadable": "No key in `DISPATCHER_SECRET_KEY` decrypts the event's payload.",
        "not_pending": "Only a pending delivery can be cancelled.",
        "not_failed": "Only a failed delivery can be dismissed.",
        "not_polled": "The endpoint's kind is not `poll`.",
        "changed": "A resend set the optional `if_attempt_count`, and the delivery has been tried since.",
        "too_many_endpoints": "The customer already has as many endpoints as are allowed.",
        "too_many_keys": "The customer already has as many integration keys as are allowed.",
        "live_environment": "The environment `live` cannot be deleted.",
        "being_deleted": "An earlier environment of this name is still being deleted.",
        "too_many_secrets": "Too many rotated secrets still sign for this endpoint. Expire them first.",
    },
    413: {"too_large": "The body is larger than the route allows."},
    414: {"url_too_long": "The request's URL is longer than 4 kB."},
    422: {
        "invalid_field": "The value of `field` is not valid.",
        "missing_field": "The request lacks the required `field`.",
        "unknown_field": "The route does not know `field`.",
        "blocked_address": "The endpoint's URL leads to a private address.",
        "https_required": "The endpoint's URL uses plain HTTP.",
        "kind_not_allowed": "`DISPATCHER_DESTINATIONS` does not list this kind of endpoint.",
        "unknown_event_type": "The event type is not in the catalog, or is archived.",
        "unknown_version": "In strict mode, the catalog does not list this version for the event's type.",
        "too_deep": "The JSON is nested too deeply.",
        "schema_violation": "The event's `data` breaks the schema of its type.",
        "invalid_schema": "The schema is not a valid JSON Schema.",
        "transformation_failed": "The transformation's code failed, and `detail` names the line.",
        "transformations_off": "This installation does not allow transformations.",
    },
    429: {
        "throttled": "The customer has made too many requests, polls or previews. Retry after `Retry-After`."
    },
    431: {"headers_too_large": "The request has over 100 headers, over 8 kB in one, or over 32 kB in all."},
    500: {"internal_error": "The dispatcher has a bug. `detail` gives the id to look for in its log."},
    503: {
        "unavailable": "The database is down. Retry after `Retry-After`, with the same idempotency key.",
        "overloaded": "The request was refused so that others can be served. Retry after `Retry-After`.",
        "locked": "A database lock was not released in time. Retry after `Retry-After`.",
        "query_timeout": "A query took too long. Narrow it with `customer`, `endpoint`, `since` or `until`.",
    },
}
