"""Reading TOML that people wrote, with errors that name the file and the key, and quote no value."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AfterValidator, BaseModel, TypeAdapter, ValidationError, WrapValidator
from pydantic_core import ErrorDetails

from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import read_text

T = TypeVar("T")

_SHAPES = {
    "string_type": "text in quotation marks",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    **dict.fromkeys(("is_instance_of", "list_type", "sequence_str"), "a list"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "a table"),
}
_CAUSES = {
    "extra_forbidden": "There is no key `{key}`.",
    "missing": "It needs the key `{key}`.",
    "union_tag_not_found": "It needs the key {discriminator}.",
    "union_tag_invalid": "Its {discriminator} must be one of {expected_tags}.",
    **{kind: f"It must be {shape}." for kind, shape in _SHAPES.items()},
}


class Table(BaseModel):
    model_config = {"frozen": True, "extra": "forbid", "defer_build": True}


class Mistake(InvalidInput, ValueError):
    """For a validator to raise. ``key`` is where it is, below the value that is being checked."""

    def __init__(self, cause: str, key: str = "") -> None:
        super().__init__(f"{key}: {cause}" if key else cause)
        self.cause, self.key = cause, key


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        quotes = " It has curly quotation marks, which TOML does not take." * bool(re.search("[\u2018-\u201d]", text))
        raise InvalidInput(f"{path} is not TOML: {error}.{quotes}") from None


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except Mistake as error:
        raise InvalidInput(f"{path}: {redact_text(str(error))}") from None


def table(kind: type[T], value: object, folder: Path | None = None) -> T:
    """``folder`` is the validators' context: where relative paths start."""
    try:
        return TypeAdapter(kind).validate_python(value, strict=True, extra="forbid", context=folder)
    except ValidationError as error:
        raise _first_of(error.errors()) from None


def cause_of(error: ErrorDetails) -> str:
    details = error.get("ctx", {})
    if isinstance(mistake := details.get("error"), Mistake):
        return mistake.cause
    if wording := _CAUSES.get(error["type"]):
        return wording.format(key=error["loc"][-1] if error["loc"] else "", **details)
    return f"{error['msg']}."


def place_of(error: ErrorDetails) -> str:
    """Such as ``http.github.routes[0].path``. A key that is unknown or missing is a fault of its table."""
    parts = error["loc"][:-1] if error["type"] in ("extra_forbidden", "missing") else error["loc"]
    if isinstance(mistake := error.get("ctx", {}).get("error"), Mistake):
        parts = (*parts, mistake.key)
    steps = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts if part not in ("", "[key]"))
    return "".join(steps).removeprefix(".").replace(".[", "[")


def passing(check: Callable[[Any], object], cause: str = "") -> AfterValidator:
    """For ``Annotated``. The check raises InvalidInput, or else is false when ``cause`` applies."""

    def validate(value: T) -> T:
        try:
            passed = check(value)
        except InvalidInput as error:
            raise Mistake(str(error)) from None
        if cause and not passed:
            raise Mistake(cause)
        return value

    return AfterValidator(validate)


def _first_of(errors: list[ErrorDetails]) -> Mistake:
    """A misspelt key is also a missing one, and the spelling is what to mend."""
    first = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    return Mistake(cause_of(first), place_of(first))


def _one_of(value: object, validate: Callable[[object], T]) -> T:
    try:
        return validate(value)
    except ValidationError as error:
        errors: list[ErrorDetails] = [{**one, "loc": one["loc"][1:]} for one in error.errors()]
    if of_right_shape := [one for one in errors if one["loc"] or one["type"] not in _SHAPES]:
        raise _first_of(of_right_shape)
    raise Mistake(f"It must be {' or '.join(_SHAPES[one['type']] for one in errors)}.")


# For a union. pydantic gives an error for each member, under a label that is no key of the file's.
ONE_OF = WrapValidator(_one_of)
