"""Takes the light client's files from the full distribution's, without links, which Windows may lack."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = ["__init__.py", "py.typed", "common", "contract", "client", "outbox", "testing.py", "views.py"]


class Sources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # A source distribution carries its own copy.
        package = (here if (here / "PKG-INFO").exists() else here.parents[1]) / "dispatcher"
        build_data["force_include"].update({str(package / part): f"dispatcher/{part}" for part in PARTS})
