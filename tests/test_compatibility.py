"""The public surface, one fact a line. A line that goes is a broken promise, and one that comes is a new promise.

Release 1's file is never edited. ``python -m tests.test_compatibility`` adds lines to the other, and takes none out.
"""

import inspect
import re
from pathlib import Path
from unittest.mock import Mock

import click

import counterfoil
from counterfoil.analytics.answers import Rows
from counterfoil.api.cli import main
from counterfoil.api.http import openapi
from counterfoil.api.http.app import Extras, create_api
from counterfoil.api.sdk.guarding import Committing, Writing
from counterfoil.api.sdk.methods import Filters, Paging, Period
from counterfoil.api.service.authority.operations import AgentPage, Ended, NewKey, NewTask, TaskPage
from counterfoil.api.service.deciding.operations import Signals
from counterfoil.api.service.forensics.operations import ProvenEvent
from counterfoil.api.service.operation import Signed
from counterfoil.projections.state.views import AgentView, ScopeFields, TaskView

RELEASED, ADDED = (Path(__file__).parent / "fixtures" / name for name in ("surface.txt", "surface-added.txt"))
# The dictionaries that the SDK takes and gives, under the names that their keys were first pinned by.
DICTIONARIES = {
    **{
        one.__name__: one
        for one in (Committing, Ended, Filters, NewKey, NewTask, Paging, Period, Rows, Signals, Writing)
    },
    "Agent": AgentView,
    "Agents": AgentPage,
    "Event": ProvenEvent,
    "Recorded": Signed,
    "Scope": ScopeFields,
    "Task": TaskView,
    "Tasks": TaskPage,
}


def python_lines():
    for name in counterfoil.__all__:
        yield f"python {name}"
        if callable(thing := getattr(counterfoil, name)):
            yield from members(name, thing)
    yield from (f"python {name}[{key}]" for name, kind in DICTIONARIES.items() for key in kind.__annotations__)


def members(name, thing):
    if not inspect.isclass(thing):
        yield from parameters(name, thing)
        return
    if issubclass(thing, Exception):
        yield f"python {name}.code = {thing.code}"
    elif name.endswith("Client"):
        yield from parameters(name, thing)
    yield from (
        f"python {name} is a {base.__name__}" for base in thing.__mro__[1:] if base.__name__ in counterfoil.__all__
    )
    for member in {*dir(thing), *getattr(thing, "__dataclass_fields__", ())} - {*dir(Exception), "describe"}:
        if not member.startswith("_"):
            yield f"python {name}.{member}"
            if inspect.isfunction(method := getattr(thing, member, None)):
                yield from parameters(f"{name}.{member}", method)


def parameters(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = f" at {place}" if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        if one.name != "self":
            yield f"python {name}({one.replace(annotation=one.empty)}){where}"


def command_lines(command, words):
    yield words
    for place, one in enumerate(one for one in command.params if isinstance(one, click.Argument)):
        yield f"{words} argument {place}{' required' * one.required}{' repeated' * (one.nargs < 0)}"
    for one in command.params:
        for flag in [*one.opts, *one.secondary_opts] if isinstance(one, click.Option) else ():
            yield f"{words} {flag}{' VALUE' * (not one.is_flag)}{' required' * one.required}"
        if isinstance(one.envvar, str):
            yield f"{words} reads {one.envvar}"
        yield from (f"{words} {one.opts[0]} {choice}" for choice in getattr(one.type, "choices", ()))
    for name, below in getattr(command, "commands", {}).items():
        yield from command_lines(below, f"{words} {name}")


def route_lines():
    document = openapi.document(create_api(Mock(), Extras()))

    def fields(prefix, schema):
        if reference := schema.get("$ref"):
            schema = document["components"]["schemas"][reference.rpartition("/")[2]]
        yield from (f"{prefix} = {value}" for value in schema.get("enum", ()))
        if schema.get("type", "null") != "null":
            yield f"{prefix}: {schema['type']}"
        for other in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
            yield from fields(prefix, other)
        yield from (f"{prefix}.{name} required" for name in schema.get("required", ()))
        for name, member in schema.get("properties", {}).items():
            yield from fields(f"{prefix}.{name}", member)

    def members(prefix, schema, within=()):
        """Of an answer, whose members may be read but need not be sent."""
        if reference := schema.get("$ref"):
            if reference in within:
                return
            schema, within = document["components"]["schemas"][reference.rpartition("/")[2]], (*within, reference)
        for other in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
            yield from members(prefix, other, within)
        for name, member in schema.get("properties", {}).items():
            yield f"{prefix}.{name}"
            yield from members(f"{prefix}.{name}", member, within)

    for path, methods in document["paths"].items():
        for method, described in methods.items():
            route = f"http {method.upper()} {path}"
            yield from (f"{route} gives {status}" for status in described["responses"] if status.startswith("2"))
            for content in described["responses"][min(described["responses"])]["content"].values():
                yield from members(f"{route} answer", content["schema"])
            for one in described.get("parameters", ()):
                yield from fields(f"{route} {one['in']} {one['name']}", one["schema"])
            for content in described.get("requestBody", {}).get("content", {}).values():
                yield from fields(f"{route} body", content["schema"])


def surface():
    return {*python_lines(), *command_lines(main, "counterfoil"), *route_lines()}


def pinned():
    return {line for path in (RELEASED, ADDED) for line in path.read_text().splitlines()}


def as_if_required(lines):
    """What was required may become optional, since every caller still works."""
    for line in lines:
        yield (
            re.sub(r"\((\w+)=.*\)", r"(\1)", line)
            if line.startswith("python")
            else f"{line.partition(': ')[0]} required"
        )


def test_nothing_that_was_promised_has_gone():
    offered = surface()
    assert sorted(pinned() - offered - set(as_if_required(offered))) == []


def test_nothing_is_promised_by_accident():
    assert sorted(surface() - pinned()) == []


if __name__ == "__main__":
    added = (surface() | pinned()) - set(RELEASED.read_text().splitlines())
    ADDED.write_text("".join(f"{line}\n" for line in sorted(added)))
