"""The staff console. Importing a module here adds its routes."""

from dispatcher.web.staff import administration, members, overview, sign_in  # noqa: F401
from dispatcher.web.staff.console import blueprint

__all__ = ["blueprint"]
