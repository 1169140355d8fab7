"""A pytest plugin that chooses the tests of the default run. With `--all` it leaves nothing out."""

import zlib
from collections import Counter

import pytest

ONLY_WITH_ALL = ("slow", "other_language", "broker", "pooler", "firefox")
_NOTICE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="Also run slow tests, and each test on both databases."
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Comes after `-k` and `-m`, so that `-k postgresql` chooses the database."""
    yield
    marked = {item for item in items if any(map(item.get_closest_marker, ONLY_WITH_ALL))}
    if config.getoption("all"):
        # Long files go first, so that a parallel run does not end on one of them.
        long_files = {item.path for item in marked}
        items.sort(key=lambda item: (item.path not in long_files, item.path))
        return
    # Files that share a browser or a stack stay together.
    items.sort(key=lambda item: (item.path.parent.name != "browser", _backend_of(item.path), item.path))
    repeated = _on_second_database([item for item in items if item not in marked])
    if left_out := marked | repeated:
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=list(left_out))
        reasons = {"slow or in need of other programs": marked, "repeated on the other database": repeated}
        counts = ", ".join(f"{len(tests)} {reason}" for reason, tests in reasons.items() if tests)
        config.stash[_NOTICE] = f"Tests left out: {counts}. `scripts/test --all` runs them."
        getattr(config, "workeroutput", {})["notice"] = config.stash[_NOTICE]


def _on_second_database(items):
    """Of the tests that are here for both databases, those for the one that their file does not use."""
    backends = {
        item: item.callspec.params["backend"]
        for item in items
        if hasattr(item, "callspec") and "backend" in item.callspec.params
    }
    names = {item: item.nodeid.replace(backend, "") for item, backend in backends.items()}
    counts = Counter(names.values())
    return {item for item in backends if counts[names[item]] > 1 and backends[item] != _backend_of(item.path)}


def _backend_of(path):
    """PostgreSQL for the sender, where its locks matter, and for a third of the other files."""
    if path.parent.name == "sender" or zlib.crc32(path.name.encode()) % 3 == 0:
        return "postgresql"
    return "sqlite"


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """In a parallel run, only the workers collect."""
    if notice := getattr(node, "workeroutput", {}).get("notice"):
        node.config.stash[_NOTICE] = notice


def pytest_terminal_summary(config, terminalreporter):
    if _NOTICE in config.stash:
        terminalreporter.line(config.stash[_NOTICE], yellow=True)
