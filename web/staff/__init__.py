"""The staff console. Importing a module here adds its routes."""

from . import administration, overview, sign_in
from .console import blueprint

__all__ = ["administration", "blueprint", "overview", "sign_in"]
