"""From a request's fields to an action and resources. No I/O.

Whatever two programs could read in two ways is refused, so that the upstream cannot mean another target than we did.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from counterfoil.api.tomlfile import Table, at_key
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.rules.shared.scope import is_action

MAX_RESOURCE_CHARACTERS = 2_048

_FIELD = re.compile(r"\{([A-Za-z_][\w.-]*)(\|lower)?\}")
_SLIPPERY = re.compile(r"%2[ef5]|%5c|\\|(?<![:/])//|^\s|[\s/]$", re.IGNORECASE)

Lookup = Callable[[str], str | None]  # None for a field that the request does not have


class Refusal(Exception):
    """The request is not mapped, or could mean more than one thing."""


class Wanted(NamedTuple):
    action: str
    resources: list[str]
    permission: str | None  # what a credential minted for it should allow
    also: tuple[tuple[str, str], ...] = ()  # other actions that it amounts to, each with its resource


class RuleTable(Table, frozen=True):
    action: str
    resource: str | list[str]
    also: dict[str, str] = {}
    where: dict[str, str] = {}
    permission: str | None = None


class Rule:
    """``action`` and ``resource`` are templates. ``where`` holds fields to patterns, whose first group is the value."""

    def __init__(self, given: RuleTable, known: Callable[[str], bool]) -> None:
        self._action, self.permission = given.action, given.permission
        self._resources = [given.resource] if isinstance(given.resource, str) else given.resource
        with at_key("action"):
            self.fields = _fields_of(given.action, known)
            if not is_action(_FIELD.sub("x", given.action)):
                raise InvalidInput("An action is a dotted name, such as repo.read.")
        with at_key("resource"):
            if not self._resources or not all(self._resources):
                raise InvalidInput("Name at least one resource.")
            self.fields |= {name for template in self._resources for name in _fields_of(template, known)}
        self._also = given.also
        with at_key("also"):
            if not all(is_action(action) and template for action, template in given.also.items()):
                raise InvalidInput('It gives each action a resource, as in { "repo.read" = "repo:{name}" }.')
            self.fields |= {name for template in given.also.values() for name in _fields_of(template, known)}
        self._where: dict[str, re.Pattern[str]] = {}
        for name, pattern in given.where.items():
            with at_key(f"where.{name}"):
                self.fields |= _fields_of(f"{{{name}}}", known)
                try:
                    self._where[name] = re.compile(pattern)
                except re.error as error:
                    raise InvalidInput(f"That is not a regular expression: {error}.") from None

    def apply(self, lookup: Lookup) -> Wanted | None:
        """None if the request lacks a field that this needs."""
        found = {name: lookup(name) for name in self.fields}
        values = {name: self._checked(name, value) for name, value in found.items() if value is not None}
        if len(values) < len(found):
            return None
        resources = [_fill(template, values) for template in self._resources]
        also = {action: _fill(template, values) for action, template in self._also.items()}
        if max(map(len, [*resources, *also.values()])) > MAX_RESOURCE_CHARACTERS:
            raise Refusal(f"The resource's name would be over {MAX_RESOURCE_CHARACTERS:,} characters.")
        return Wanted(_fill(self._action, values), resources, self.permission, tuple(also.items()))

    def outline(self, known: Mapping[str, str]) -> tuple[str, str | None] | None:
        """The action, and the resource if it too follows from ``known``. For leaving things off a list."""

        def filled(template: str) -> str | None:
            return _fill(template, known) if all(name in known for name, _ in _FIELD.findall(template)) else None

        action = filled(self._action)
        return None if action is None else (action, filled(self._resources[0]))

    def _checked(self, name: str, value: str) -> str:
        if not value or not value.isprintable() or _SLIPPERY.search(value) or len(value) > MAX_RESOURCE_CHARACTERS:
            raise Refusal(f"`{name}` is empty, too long, or spelt in a way that could name something else.")
        if pattern := self._where.get(name):
            if not (match := pattern.fullmatch(value)):
                raise Refusal(f"`{name}` does not have the form that this call takes.")
            return match[1] or "" if pattern.groups else value
        return value


def member(document: Any, path: str, label: str) -> str | None:
    """The text at a dotted path in JSON. Some parsers ignore case, so a key that differs only in that is refused."""
    for name in path.split("."):
        if not isinstance(document, dict):
            raise Refusal(f"`{label}` must be inside a JSON object.")
        if (key := only_key(document, name, label)) is None:
            return None
        document = document[key]
    if type(document) not in (str, int):
        raise Refusal(f"`{label}` must be a string.")
    return str(document)


def decoded(uri: str) -> str:
    with suppress(UnicodeDecodeError):
        if not _SLIPPERY.search(uri):
            return unquote(uri, errors="strict")
    raise Refusal("`uri` is not UTF-8, or is spelt in a way that could name something else.")


def only_key(keys: Iterable[str], name: str, label: str) -> str | None:
    alike = [key for key in keys if key.strip().partition("[")[0].casefold() == name.casefold()]
    if alike and alike != [name]:
        raise Refusal(f"`{label}` is given more than once, or in another spelling.")
    return name if alike else None


def _fields_of(template: str, known: Callable[[str], bool]) -> set[str]:
    if re.search("[{}]", _FIELD.sub("", template)):
        raise InvalidInput("A field is written as {name}, or {name|lower}.")
    names = {name for name, _ in _FIELD.findall(template)}
    if unknown := sorted(name for name in names if not known(name)):
        raise InvalidInput(f"This request has no field {{{unknown[0]}}}.")
    return names


def _fill(template: str, values: Mapping[str, str]) -> str:
    def value_of(field: re.Match[str]) -> str:
        value, rest = values[field[1]], template[field.end() :]
        # With the separator that follows it, one field could pass for two.
        if rest and _FIELD.search(rest) and not rest[0].isalnum() and rest[0] in value:
            raise Refusal(f"`{field[1]}` may not hold {rest[0]}")
        return value.lower() if field[2] else value

    return _FIELD.sub(value_of, template)
