"""How one source serves both clients.

A method is a generator that yields where async code would await. What it yields is a result under ``Client``, which
hands it straight back, and an awaitable under ``AsyncClient``, which awaits it.
"""

import inspect
from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from counterfoil.api.sdk.connection import Call
from counterfoil.api.service.operation import Operation

if TYPE_CHECKING:
    from counterfoil.api.sdk.client import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")
Steps = Generator[Any, Any, T]


def blocking(function: Callable[P, Steps[T]]) -> Callable[P, T]:
    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        steps, result = function(*args, **kwargs), None
        try:
            while True:
                result = steps.send(result)
        except StopIteration as finished:
            return cast(T, finished.value)
        except RuntimeError as error:  # as which a generator passes on a guarded tool's StopIteration
            raise error.__cause__ if isinstance(error.__cause__, StopIteration) else error  # noqa: B904

    return run


def awaiting(function: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        steps = function(*args, **kwargs)
        try:
            awaitable = next(steps)
            while True:
                try:
                    result = await awaitable
                except BaseException as error:
                    awaitable = steps.throw(error)
                else:
                    awaitable = steps.send(result)
        except StopIteration as finished:
            return cast(T, finished.value)

    return run


class Method(Generic[P, T]):
    """Decorates steps, of which each client makes a method of its own kind."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: "AsyncClient", owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
        @overload
        def __get__(self, client: object, owner: Any) -> Callable[P, T]: ...
        def __get__(self, client: object, owner: Any) -> Any: ...


def calling(kind: type[Operation[T]]) -> Callable[[Callable[Concatenate[Any, P], None]], Method[P, T]]:
    """Decorates a signature whose parameters are the operation's fields. All else comes from the operation."""

    def decorate(declared: Callable[Concatenate[Any, P], None]) -> Method[P, T]:
        signature = inspect.signature(declared)

        @wraps(declared)
        def steps(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
            signature.bind(client, *args, **kwargs)
            fields = dict(zip([*signature.parameters][1:], args, strict=False), **kwargs)
            return cast(T, (yield client._send(Call.of(kind, fields))))

        steps.__doc__ = kind.__doc__
        return Method(steps)

    return decorate
