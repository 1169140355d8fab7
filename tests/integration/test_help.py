import click
import pytest
from click.testing import CliRunner

from dispatcher.cli import main


def commands(command=main, path=()):
    yield pytest.param(path, command, id=" ".join(path) or "dispatcher")
    for name, each in getattr(command, "commands", {}).items():
        if not each.hidden:
            yield from commands(each, (*path, name))


@pytest.mark.parametrize(("path", "command"), list(commands()))
def test_every_command_explains_itself(path, command):
    ran = CliRunner().invoke(main, [*path, "--help"])
    assert ran.exit_code == 0
    assert command.help.partition("\n\n")[0].strip().endswith(".")
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    assert [each.name for each in options if not each.help] == []
    if command.help.startswith("List") and not isinstance(command, click.Group):
        assert "--json" in ran.output
