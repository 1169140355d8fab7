"""Lists the names, parameters, flags, routes and settings that exist, in the form of surface.txt."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import click

import dispatcher
from dispatcher.cli import main
from dispatcher.common.settings import Settings
from dispatcher.engine.services import Services
from dispatcher.web.app import create_app

MODULES = ["client", "outbox", "receiver", "testing", "views"]


def of_callable(name, value):
    yield name
    for position, each in enumerate(inspect.signature(value).parameters.values()):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {position}"
        yield f"{name}({each.name}{place})"
        if each.default is each.empty and not each.kind.name.startswith("VAR"):
            yield f"{name}({each.name}) is required"


def of_module(name):
    module = importlib.import_module(f"dispatcher.{name}")
    defined = [
        key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    for key in getattr(module, "__all__", [key for key in defined if key[0] != "_"]):
        value = getattr(module, key)
        yield f"{name}.{key}"
        if inspect.isfunction(value):
            yield from of_callable(f"{name}.{key}", value)
        elif inspect.isclass(value):
            for member, found in inspect.getmembers(value):
                if inspect.isfunction(found) and (member[0] != "_" or member == "__init__"):
                    yield from of_callable(f"{name}.{key}.{member}", found)
                elif member[0] != "_":
                    yield f"{name}.{key}.{member}"
            if dataclasses.is_dataclass(value):
                yield from (f"{name}.{key}.{each.name}" for each in dataclasses.fields(value))


def of_command(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {flag}" for flag in each.opts)
    for key, below in command.commands.items() if isinstance(command, click.Group) else ():
        yield from of_command(f"{name} {key}", below)


def of_routes():
    environ = {
        "DATABASE_URL": "sqlite:///unused.db",
        "REDIS_URL": "unix:///unused",
        "DISPATCHER_SECRET_KEY": "k" * 32,
    }
    for rule in create_app(Services(Settings.from_env(environ))).url_map.iter_rules():
        yield from (f"{method} {re.sub('<.*?>', '<>', rule.rule)}" for method in rule.methods)


def everything():
    for name in MODULES:
        yield from of_module(name)
    yield from of_command("dispatcher", main)
    yield from of_routes()
    for source in Path(dispatcher.__file__).parent.rglob("*.py"):
        yield from re.findall(r'(?:setting\(\s*"|"(?=DISPATCHER_))([A-Z_]+)"', source.read_text())
