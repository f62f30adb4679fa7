"""Registers Python callables as packed functions."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _native

F = TypeVar("F", bound=Callable[..., Any])


@overload
def register_func(name: str, function: F, *, replace: bool = False) -> F: ...
@overload
def register_func(name: str, function: None = None, *, replace: bool = False) -> Callable[[F], F]: ...
def register_func(name: str, function: F | None = None, *, replace: bool = False) -> F | Callable[[F], F]:
    """Registers `function` as `name`, and returns it. Without `function`, this is a decorator.

    A name that is taken is a ValueError, unless `replace` is set.
    """
    if not isinstance(name, str):
        raise TypeError(f'expected a name, as in @register_func("demo.add"), but got {name!r}')

    def register(function: F) -> F:
        if not callable(function):
            raise TypeError(f"expected a callable to register as {name!r}, but got {type(function).__name__}")
        _native.register(name, function, replace)
        return function

    return register if function is None else register(function)
