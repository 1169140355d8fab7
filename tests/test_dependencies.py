"""Each distribution declares what it imports. Being another package's dependency does not count."""

import ast
import runpy
import sys
import tomllib
from functools import cache
from importlib.metadata import distributions

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.integration.installing import package_files
from tests.support.processes import ROOT

LIGHT_CLIENT = ROOT / "packaging/client"


@cache
def providers():
    """By module, since several distributions share a name such as `opentelemetry`."""
    found = {}
    for each in distributions():
        name = canonicalize_name(each.name)
        for file in each.files or ():
            if file.suffix in (".py", ".so", ".pyd"):
                module = ".".join([*file.parts[:-1], file.name.partition(".")[0]])
                found[module.removesuffix(".__init__")] = name
    return found


def imported_by(path):
    """The distributions, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + each.name for each in node.names):
                if name.partition(".")[0] not in {"dispatcher", *sys.stdlib_module_names}:
                    while name not in providers() and "." in name:
                        name = name.rpartition(".")[0]
                    yield providers().get(name, name)


def declared_in(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    extras = [wanted for name, wanted in project.get("optional-dependencies", {}).items() if name != "test"]
    groups = [project["dependencies"], *extras]
    return {canonicalize_name(Requirement(each).name) for group in groups for each in group}


def all_sources():
    return [path for path in package_files() if path.suffix == ".py"]


def sources_of_the_light_client():
    parts = [ROOT / "dispatcher" / each for each in runpy.run_path(LIGHT_CLIENT / "sources.py")["PARTS"]]
    assert [part for part in parts if not part.exists()] == []
    return [path for path in all_sources() if any(map(path.is_relative_to, parts))]


def test_the_light_client_ships_its_public_modules_and_exactly_what_they_import():
    graph = grimp.build_graph("dispatcher", cache_dir=None)
    public = {f"dispatcher.{name}" for name in ("client", "outbox", "outbox.django", "testing", "views")}
    public |= graph.find_descendants("dispatcher.outbox.django")  # Django finds these by itself.
    needed = public.union(*map(graph.find_upstream_modules, public))
    packages = {each.rpartition(".")[0] for each in needed}
    shipped = (path.relative_to(ROOT).with_suffix("").parts for path in sources_of_the_light_client())
    assert {".".join(parts).removesuffix(".__init__") for parts in shipped} == needed | packages


@pytest.mark.parametrize(
    ("folder", "sources"), [(ROOT, all_sources), (LIGHT_CLIENT, sources_of_the_light_client)]
)
def test_every_imported_package_is_declared(folder, sources):
    imported = {name: str(path.relative_to(ROOT)) for path in sources() for name in imported_by(path)}
    assert "requests" in imported
    assert {name: imported[name] for name in imported.keys() - declared_in(folder)} == {}


@pytest.mark.slow
def test_every_declared_package_has_a_tested_version():
    lines = (ROOT / "constraints.txt").read_text().split()
    pinned = {canonicalize_name(Requirement(each).name) for each in lines}
    assert (declared_in(ROOT) | declared_in(LIGHT_CLIENT)) - pinned == {"webhook-dispatcher"}
