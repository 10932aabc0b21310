"""The gateway's one TOML file. All of it is checked, and every secret read, before anything listens."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from counterfoil.api.gateway.mapping import Rule, RuleTable
from counterfoil.api.gateway.rest.github import github_routes
from counterfoil.api.gateway.rest.routes import Route, RouteTable
from counterfoil.api.tomlfile import Table, at_key, in_file, read_toml, table
from counterfoil.api.urls import require_http_url
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import read_text
from counterfoil.ledger.format.notes import VerifierKey

DEFAULT_PORT = 8710
MIN_SECRET_CHARACTERS = 8  # a shorter one could not be taken out of replies without spoiling them

HeaderName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9-]+$")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=3_600)]

_NEVER_FORWARDED = r"authorization|cookie|host|connection|upgrade|range|.*-encoding|content-length|.*method.*"


class Secret(msgspec.Struct, forbid_unknown_fields=True):
    """Where a secret is kept. A file is read at each use, so that it can be replaced while the gateway runs."""

    env: str | None = None
    file: str | None = None

    def read(self) -> str:
        if (self.env is None) == (self.file is None):
            raise InvalidInput('A secret is { env = "NAME" } or { file = "PATH" }.')
        value = (read_text(Path(self.file)) if self.file else os.environ.get(self.env or "", "")).strip()
        if len(value) < MIN_SECRET_CHARACTERS:
            where = self.file or f"The variable {self.env}"
            raise InvalidInput(f"{where} is not set, or has under {MIN_SECRET_CHARACTERS} characters.")
        return value


class Stored(Table, frozen=True, tag="secret", tag_field="kind"):
    secret: Secret
    header: HeaderName = "Authorization"
    prefix: str | None = None  # default: "Bearer " for Authorization, and nothing for another header


class GitHubApp(Table, frozen=True, tag="github_app", tag_field="kind"):
    app_id: int | str
    private_key: Secret
    url: str = "https://api.github.com"


class Exchange(Table, frozen=True, tag="token_exchange", tag_field="kind"):
    url: str
    client_id: str
    client_secret: Secret
    subject_token: Secret
    subject_token_type: str = "urn:ietf:params:oauth:token-type:access_token"
    audience: str | None = None
    scope: str | None = None
    revocation_url: str | None = None


Credential = Stored | GitHubApp | Exchange


class Ledger(Table, frozen=True):
    url: str
    api_key: Secret
    verifier_key: str | None = None


class Listen(Table, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = DEFAULT_PORT


class _HttpTable(Table, frozen=True):
    url: str
    credential: str | None = None
    map: Literal["github"] | None = None
    routes: list[Any] = []
    headers: list[HeaderName] = []
    timeout_seconds: Seconds = 60


class _McpTable(Table, frozen=True):
    url: str | None = None
    credential: str | None = None
    command: list[str] = []
    env: dict[str, Any] = {}
    tools: dict[str, Any] = {}
    resources: Any = None
    prompts: Any = None
    timeout_seconds: Seconds = 300


class _File(Table, frozen=True):
    ledger: Ledger
    listen: Listen = Listen()
    credentials: dict[str, Any] = {}
    http: dict[str, Any] = {}
    mcp: dict[str, Any] = {}


@dataclass(frozen=True)
class HttpUpstream:
    url: str
    credential: str | None
    routes: list[Route]
    headers: frozenset[str]  # to forward, besides the usual ones
    timeout_seconds: float
    is_github: bool


@dataclass(frozen=True)
class McpUpstream:
    url: str | None
    credential: str | None
    command: list[str]
    env: dict[str, str | Secret]
    tools: dict[str, Rule]
    resources: Rule
    prompts: Rule
    timeout_seconds: float


@dataclass(frozen=True)
class Config:
    folder: Path
    ledger: Ledger
    listen: Listen
    credentials: dict[str, Credential]
    http: dict[str, HttpUpstream]
    mcp: dict[str, McpUpstream]


def read_config(path: Path) -> Config:
    document = read_toml(path)
    with in_file(path):
        given = table(_File, document)
        config = Config(path.absolute().parent, given.ledger, given.listen, {}, {}, {})
        with at_key("ledger"):
            _check_members(given.ledger, config.folder)
        sections: Any = (("credentials", _credential), ("http", _http), ("mcp", _mcp))
        for section, read in sections:
            for name, value in getattr(given, section).items():
                with at_key(f"{section}.{name}"):
                    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name) or (section, name) == ("http", "mcp"):
                        raise InvalidInput("A name is lower-case letters, digits, - and _, and is not `mcp`.")
                    getattr(config, section)[name] = read(config, name, value)
    if not (config.http or config.mcp):
        raise InvalidInput(f"{path} has nothing to guard. Add a table [http.NAME] or [mcp.NAME].")
    return config


def _check_members(given: msgspec.Struct, folder: Path) -> None:
    for name, value in msgspec.structs.asdict(given).items():
        with at_key(name):
            if isinstance(value, Secret):
                _settle(value, folder)
            elif name == "verifier_key" and value is not None:
                VerifierKey.parse(value)
            elif name.endswith("url") and value is not None and require_http_url(value, "It").query:
                raise InvalidInput("It may not have a query.")


def _settle(secret: Secret, folder: Path) -> Secret:
    secret.file = secret.file and str(folder / Path(secret.file).expanduser())
    secret.read()
    return secret


def _credential(config: Config, name: str, value: Any) -> Credential:
    credential: Credential = table(Credential, value)  # type: ignore[arg-type]
    _check_members(credential, config.folder)
    if isinstance(credential, GitHubApp):
        from counterfoil.api.gateway.credentials.minting import app_key

        with at_key("private_key"):
            app_key(credential)
    return credential


def _named_credential(config: Config, name: str | None) -> Credential | None:
    with at_key("credential"):
        if name is not None and name not in config.credentials:
            raise InvalidInput(f"There is no table [credentials.{name}].")
    return config.credentials.get(name or "")


def _http(config: Config, name: str, value: Any) -> HttpUpstream:
    given = table(_HttpTable, value)
    _check_members(given, config.folder)
    credential, routes = _named_credential(config, given.credential), []
    for number, route in enumerate(given.routes):
        with at_key(f"routes[{number}]"):
            routes.append(Route(table(RouteTable, route)))
            narrow = re.fullmatch(r"(\w+:(read|write),?)+", routes[-1].rule.permission or "")
            if isinstance(credential, GitHubApp) and not narrow:
                raise InvalidInput('A GitHub App\'s token is narrowed by the key `permission`, such as "issues:read".')
    routes += github_routes() if given.map else []
    if not routes:
        raise InvalidInput('It needs `routes`, or map = "github".')
    headers = frozenset(header.lower() for header in given.headers)
    with at_key("headers"):
        if found := sorted(header for header in headers if re.fullmatch(_NEVER_FORWARDED, header)):
            raise InvalidInput(f"{found[0]} is never forwarded.")
    url = given.url.rstrip("/")
    return HttpUpstream(url, given.credential, routes, headers, given.timeout_seconds, given.map == "github")


def _mcp(config: Config, name: str, value: Any) -> McpUpstream:
    given = table(_McpTable, value)
    _check_members(given, config.folder)
    if bool(given.url) == bool(given.command):
        raise InvalidInput("It needs either `url` or `command`.")
    if (given.command and given.credential) or (given.url and given.env):
        raise InvalidInput("`credential` goes with `url`, and `env` with `command`.")
    if isinstance(_named_credential(config, given.credential), GitHubApp):
        raise InvalidInput("An MCP session is not about one repository, so a GitHub App's token cannot serve it.")
    env: dict[str, str | Secret] = {}
    for variable, setting in given.env.items():
        with at_key(f"env.{variable}"):
            env[variable] = setting if isinstance(setting, str) else _settle(table(Secret, setting), config.folder)

    def rule(key: str, written: Any, own_field: str) -> Rule:
        with at_key(key):
            return Rule(table(RuleTable, written), lambda field: field == own_field or field.startswith("arguments."))

    return McpUpstream(
        given.url,
        given.credential,
        given.command,
        env,
        {tool: rule(f"tools.{tool}", written, "name") for tool, written in given.tools.items()},
        rule("resources", given.resources or {"action": "resource.read", "resource": "{uri}"}, "uri"),
        rule("prompts", given.prompts or {"action": "prompt.get", "resource": f"prompt:{name}/{{name}}"}, "name"),
        given.timeout_seconds,
    )
