import re
import shutil
import sys
import sysconfig
import zipfile

import pytest

from tests.integration.installing import build_wheel, check_that_it_serves, run
from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from only what the Dockerfile copies, which shows that to be enough."""
    source = tmp_path_factory.mktemp("source")
    copied = " ".join(re.findall(r"^COPY ([^-].*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    for name in copied.split():
        assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    return build_wheel(source, tmp_path_factory.mktemp("dist"))


def test_the_wheel_holds_every_module_template_script_and_migration(wheel):
    expected = {
        str(path.relative_to(ROOT))
        for path in (ROOT / "dispatcher").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert {name.rpartition(".")[2] for name in expected} >= {"py", "lua", "html", "css", "js", "typed"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_installed_wheel_delivers_and_serves(wheel, tmp_path):
    """It borrows this environment's dependencies; scripts/check-install installs those too."""
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", wheel)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    check_that_it_serves(venv, tmp_path)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (["client"], {"gevent", "rq", "redis", "flask", "sqlalchemy"}),
        (["outbox", "receiver", "testing"], {"gevent", "rq", "redis"}),
    ],
)
def test_importing_into_a_product_loads_no_server_and_starts_nothing(modules, unwanted, tmp_path):
    code = f"from dispatcher import {', '.join(modules)}; import sys, threading; print(*sys.modules)"
    loaded = set(
        run(sys.executable, "-c", f"{code}; assert threading.active_count() == 1", cwd=tmp_path).split()
    )
    assert f"dispatcher.{modules[0]}" in loaded
    assert loaded & unwanted == set()
    assert list(tmp_path.iterdir()) == []
