"""One customer's pages, which the portal and the console both mount. Importing a module adds routes."""

from dispatcher.web.pages import (  # noqa: F401
    authentication,
    consuming,
    customer_settings,
    endpoint_form,
    endpoints,
    events,
    integrations,
    log,
    recovery,
    reference,
    resending,
    transformation,
    usage,
    versions,
)
from dispatcher.web.pages.site import customer_pages

__all__ = ["customer_pages"]
