"""Which route an HTTP request takes. What is forwarded is built again from what was read here. No I/O."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from counterfoil.api.gateway.mapping import Refusal, Rule, RuleTable, Wanted, member, only_key
from counterfoil.api.tomlfile import Table, at_key
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.rules.shared.contracts import Identifier

MAX_PARAMETERS = 100

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(\.\.\.)?\}")
_ODD_SEGMENT = re.compile(r"^\.{0,2}$|[/\\%;]")


class GuardTable(Table, frozen=True):
    """For an action with a contract: where the upstream shows the resource, and what to take from it."""

    read: str
    facts: list[Identifier]
    args: list[Identifier] = []  # members of the request's body


class RouteTable(RuleTable, frozen=True, kw_only=True):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str
    forms: bool = False
    without: list[str] = []  # fields that a call may not have
    guard: GuardTable | None = None


class Target(NamedTuple):
    segments: list[str]
    query: list[tuple[str, str]]
    slash: bool = False  # whether the path ends with one, which routes do not heed

    @classmethod
    def parse(cls, raw_path: str, raw_query: str) -> "Target":
        try:
            segments = [unquote(part, errors="strict") for part in raw_path.removesuffix("/").split("/")[1:]]
            query = parse_qsl(raw_query, keep_blank_values=True, errors="strict", max_num_fields=MAX_PARAMETERS)
        except ValueError:
            raise Refusal(f"The URL is not UTF-8, or has over {MAX_PARAMETERS} parameters.") from None
        if any(_ODD_SEGMENT.search(part) or not part.isprintable() for part in segments):
            raise Refusal("The path has an empty or dot segment, an encoded slash, or one of \\ % ;")
        if only_key((name for name, _ in query), "_method", "_method"):
            raise Refusal("A method cannot be overridden.")
        return cls(segments, query, raw_path.endswith("/"))

    def __str__(self) -> str:
        path = "".join("/" + quote(part, safe="@:") for part in self.segments) + "/" * self.slash
        return path + f"?{urlencode(self.query, quote_via=quote)}" * bool(self.query)


class Route:
    def __init__(self, given: RouteTable) -> None:
        self.method, self.takes_forms = given.method, given.forms
        parts = [] if given.path == "/" else given.path.split("/")[1:]
        holes = [_PLACEHOLDER.fullmatch(part) for part in parts]
        with at_key("path"):
            plain = (part for part, hole in zip(parts, holes, strict=True) if not hole)
            if not given.path.startswith("/") or any(re.search(r"[{}?]|^$", part) for part in plain):
                raise InvalidInput("A path is like /repos/{owner}/files/{rest...}, each field being whole segments.")
            names = [hole[1] for hole in holes if hole]
            if len(set(names)) < len(names) or sum(bool(hole and hole[2]) for hole in holes) > 1:
                raise InvalidInput("Name each field once, and let only one of them take several segments.")
        pieces = (
            f"/(?P<{hole[1]}>{'.+' if hole[2] else '[^/]+'})" if hole else "/" + re.escape(part)
            for part, hole in zip(parts, holes, strict=True)
        )
        self._pattern = re.compile("".join(pieces))
        self.rule = Rule(given, lambda name: name in names or name.startswith(("query.", "body.")))
        self.guard, self.without = given.guard, given.without
        with at_key("without"):
            if not all(name.startswith(("query.", "body.")) for name in given.without):
                raise InvalidInput('It lists fields such as "body.force" and "query.ref".')
        fields = {*self.rule.fields, *given.without}
        self.reads_body = bool(given.guard) or any(name.startswith("body.") for name in fields)
        self.reads_query = any(name.startswith("query.") for name in fields)
        with at_key("guard"):
            read = given.guard.read if given.guard else "/"
            if not read.startswith("/") or {name for name, _ in _PLACEHOLDER.findall(read)} - set(names):
                raise InvalidInput("`read` is a path, which can use the fields of this route's own.")
            if given.guard and (given.also or not isinstance(given.resource, str)):
                raise InvalidInput("A commit is about one resource.")

    def reading(self, target: Target) -> Target:
        fields = self.match(self.method, "".join(f"/{part}" for part in target.segments)) or {}
        path = _PLACEHOLDER.sub(lambda hole: fields[hole[1]], self.guard.read if self.guard else "")
        return Target(path.split("/")[1:], [])

    def match(self, method: str, path: str) -> dict[str, str] | None:
        found = self.method == {"HEAD": "GET"}.get(method, method) and self._pattern.fullmatch(path)
        return found.groupdict() if found else None


Candidates = Sequence[tuple[Route, dict[str, str]]]


def candidates(routes: Sequence[Route], method: str, target: Target) -> Candidates:
    path = "".join(f"/{part}" for part in target.segments)
    found = [(route, fields) for route in routes if (fields := route.match(method, path)) is not None]
    if not found:
        raise Refusal("No route of this gateway maps this call.")
    return found


def wanted(found: Candidates, target: Target, body: Any) -> tuple[Route, Wanted]:
    """By the first route whose fields are all there. ``body`` is the parsed JSON, or None."""
    names, keys = [name for name, _ in target.query], body if isinstance(body, dict) else {}
    if only_key(keys, "_method", "_method"):
        raise Refusal("A method cannot be overridden.")

    def parameter(field: str) -> str | None:
        place, _, path = field.partition(".")
        name = path if place == "query" else path.partition(".")[0]
        # Many frameworks merge the two, so neither may hold what is read from the other.
        if only_key(keys if place == "query" else names, name, field):
            raise Refusal(f"`{name}` belongs in the {place} alone.")
        if place == "query":
            return dict(target.query)[name] if only_key(names, name, field) else None
        return None if body is None else member(body, path, field)

    for route, fields in found:
        lookup = {name: parameter(name) if "." in name else fields[name] for name in route.rule.fields}
        if result := route.rule.apply(lookup.get):
            if unwanted := [name for name in route.without if parameter(name) is not None]:
                raise Refusal(f"`{unwanted[0]}` would change what this call is about. Leave it out.")
            return route, result
    missing = min(name for name, value in lookup.items() if value is None)
    raise Refusal(f"This call must give `{missing}`, so that it is known what it is about.")
