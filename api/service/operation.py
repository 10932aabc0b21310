"""How an operation is defined: one class, whose fields are the request and whose type argument is the answer.

The route, the OpenAPI document, the SDK and the commands all work from that class. Pydantic reads its annotations, but
is not imported here, so that a client does not load it.
"""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, dataclass_transform, get_args

import msgspec
from annotated_types import Interval, Len
from typing_extensions import TypedDict

from counterfoil.analytics.answers import About
from counterfoil.api.service.bodies import MAX_BODY_BYTES
from counterfoil.api.service.redaction import holds_credential
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import MAX_SAFE_INTEGER, Json
from counterfoil.projections.roles import ADMINS, Roles

MAX_PAGE = 1_000
WARNING_HEADER = "counterfoil-warning"
# Over HTTP: a download's format, and its ``about`` as JSON.
FORMAT_HEADER, ABOUT_HEADER = "counterfoil-format", "counterfoil-about"

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

A = TypeVar("A")


@dataclasses.dataclass(frozen=True)
class Matching:
    """Annotates text that must match a pattern, which ``words`` describe."""

    pattern: str
    words: str

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        error = {"custom_error_type": "form", "custom_error_message": f"Input should be {self.words}"}
        return {"type": "custom-error", "schema": {**handler(source), "pattern": self.pattern}, **error}


@dataclasses.dataclass(frozen=True)
class SentAs:
    """Annotates a struct of the stored format, which is frozen, with the shape and limits that a request gives it."""

    shape: type

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core.core_schema import no_info_after_validator_function as then

        return then(partial(msgspec.convert, type=source), handler.generate_schema(self.shape))


Name = Annotated[str, Len(1, 256)]
Resource = Annotated[str, Len(1, 2_048)]
Reason = Annotated[str, Len(1, 512)]
When = Annotated[str, Len(1, 100)]
Seq = Annotated[int, Interval(ge=0, le=MAX_SAFE_INTEGER)]
Lifetime = Annotated[float, Interval(ge=0.001, le=100 * 366 * 86_400)]
Identifier = Annotated[str, Matching("^[a-z_][a-z0-9_]{0,63}$", "a name of lower-case letters, digits and _")]
Amounts = Annotated[dict[Identifier, Seq], Len(0, 8)]  # whole numbers, by unit
Share = Annotated[float, Interval(ge=0, le=1)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Fields:
    """A dataclass that comes from outside. No value is coerced, and an unknown field is refused: it may be a typo."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __pydantic_config__ = {"strict": True, "extra": "forbid", "allow_inf_nan": False}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        schema = handler(source)
        handler.resolve_ref_schema(schema)["strict"] = False  # or it would take an instance, and no JSON object
        return schema

    def given(self) -> Json:
        """The fields that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: _plain(value) for field, value in values if (value if value != [] else ()) != field.default}

    def check(self) -> None:
        """Raise InvalidInput for what the field types do not catch."""


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.given() if isinstance(value, Fields) else msgspec.to_builtins(value)


class Operation(Fields, Generic[A]):
    """What a subclass does not say, it takes from its base. Its docstring describes it to users."""

    NAME: ClassVar[str]
    ROUTE: ClassVar[str]  # such as "POST /v1/tasks/{task_id}/revoke"; empty if only the server itself asks
    STATUS: ClassVar[int]  # of success
    ANSWER: ClassVar[Any]
    ROLES: ClassVar[Roles] = ADMINS  # who may call it; with none, it needs no API key
    BY_REVOKED: ClassVar[bool] = False  # whether a revoked agent still may
    URGENT: ClassVar[bool] = False  # whether it goes ahead of all that is waiting
    SLOW: ClassVar[bool] = False  # whether it may read the whole log
    MAX_BYTES: ClassVar[int] = MAX_BODY_BYTES  # of its body
    NAMED: ClassVar[bool] = True  # whether staff get its answer with names in the place of pseudonyms

    def __init_subclass__(cls, route: str = "", status: int = 200, name: str = "") -> None:
        super().__init_subclass__()
        cls.NAME, cls.ROUTE, cls.STATUS = name or re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower(), route, status
        cls.ANSWER = get_args(cls.__orig_bases__[-1])[0]  # type: ignore[attr-defined]


class Change(Operation[A]):
    """A write. What ``PRIVATE`` names goes into the erasable private part, and all else into the event."""

    PRIVATE: ClassVar[tuple[str, ...]] = ("note",)
    note: Annotated[str, Len(0, 8_192)] | None = None

    def check(self) -> None:
        check_public(self.public())

    def public(self) -> Json:
        return {name: value for name, value in self.given().items() if name not in self.PRIVATE}


class Signed(TypedDict):
    """An event's place in the log, and its entry as it was signed."""

    seq: int
    entry: str


class Download(NamedTuple):
    """A complete answer in a temporary file, which whoever receives this must delete."""

    path: Path
    format: str
    about: About
    name: str = "answer"  # for a browser to save it under


def check_text(field: str, text: str) -> None:
    if match := _CONTROL.search(text):
        what = "a NUL character" if match[0] == "\0" else f"the control character or surrogate U+{ord(match[0]):04X}"
        raise InvalidInput(f"`{field}` holds {what}, at position {match.start()}.")


def check_public(fields: Json) -> None:
    """What goes into an event is there for good, so it may hold no control character and no credential."""
    for field, value in fields.items():
        for text in texts_in(value) if field not in ("note", "context") else ():
            check_text(field, text)
            if field != "reason" and holds_credential(text):
                raise InvalidInput(f"`{field}` holds what looks like a credential, and the log cannot forget.")


def check_id(field: str, text: str) -> None:
    if not _ID.fullmatch(text):
        raise InvalidInput(
            f"`{field}` must be up to 128 letters, digits and . _ : @ -, beginning with a letter or digit."
        )


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from texts_in(member)
