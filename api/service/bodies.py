"""Reads JSON from outside strictly, so that what is recorded is what every other parser saw."""

import json
import math
from typing import Any, NoReturn

import msgspec

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import MAX_SAFE_INTEGER

MAX_BODY_BYTES = 65_536
MAX_DEPTH = 32


_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def parse_json(text: bytes | str, what: str = "The body") -> Any:
    # Most bodies have no escape, no long number and too few brackets to be deep. Only a duplicate key
    # can be wrong with one of those, and dropping a key drops its quotation marks.
    if (
        isinstance(text, bytes)
        and b"\\" not in text
        and text.count(b"{") + text.count(b"[") <= MAX_DEPTH
        and b"0" * 16 not in text.translate(_DIGITS_TO_ZERO)
    ):
        try:
            value = msgspec.json.decode(text)
            if msgspec.json.encode(value).count(b'"') == text.count(b'"'):
                return value
        except ValueError:
            pass
    return _parse_and_explain(text, what)


def _parse_and_explain(text: bytes | str, what: str) -> Any:
    try:
        source = text.decode("utf-8-sig") if isinstance(text, bytes) else text
        if not source.strip():
            raise ValueError("it is empty")
        value = _decoder.decode(source)
        _check(value, 1)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what} is not UTF-8: byte {error.start} is wrong.") from None
    except RecursionError:
        raise InvalidInput(f"{what} is nested more than {MAX_DEPTH} deep.") from None
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} holds a lone surrogate, which is not Unicode text.") from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not acceptable JSON: {error}.") from None
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_refuse_constant)


def _check(value: Any, depth: int) -> None:
    kind = type(value)
    if kind is str:
        value.encode()
    elif kind is dict or kind is list:
        if depth > MAX_DEPTH:
            raise RecursionError
        for member in (*value, *value.values()) if kind is dict else value:
            if not (type(member) is str and member.isascii()):
                _check(member, depth + 1)
    elif (kind is int and abs(value) > MAX_SAFE_INTEGER) or (kind is float and math.isinf(value)):
        raise ValueError("a number is too large to keep exactly (over 2^53 - 1); send it as a string")
