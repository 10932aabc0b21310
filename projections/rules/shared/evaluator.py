"""The CEL library. If it is broken there is no verdict: a tool's fault must not be recorded as a clause's."""

from functools import cache, lru_cache
from typing import Any

from counterfoil.ledger.errors import Unsupported

_KNOWN_ANSWERS = {
    "facts.n + 1": 3,
    "facts.n > 1 && facts.tags.exists(tag, tag.startsWith('a'))": True,
    "size(facts.tags) > 1 || 'b'.matches('^a')": False,
    "timestamp('2026-01-02T00:00:00Z') - timestamp('2026-01-01T00:00:00Z') == duration('24h')": True,
}


@cache
def library() -> Any:
    try:
        import cel

        variables = {"facts": {"n": 2, "tags": ["ab"]}}
        if any(cel.compile(text).execute(variables) != answer for text, answer in _KNOWN_ANSWERS.items()):
            raise ValueError("it gives wrong answers")
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in it is no Exception
        advice = "Install the package common-expression-language again."
        raise Unsupported(f"The library that evaluates contracts does not work: {error}. {advice}") from None
    return cel


@lru_cache(maxsize=4_096)
def compiled(expression: str) -> Any:
    return library().compile(expression)
