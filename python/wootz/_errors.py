"""Exceptions, and the kinds and messages under which they cross into Rust and C."""

import builtins
from contextlib import suppress


class Error(RuntimeError):
    """A model or a library was refused, or a packed function failed with a kind of error that has no other class."""

    __module__ = "wootz"

    kind: str = "RuntimeError"
    """The error's kind in the packed convention."""


def describe(error: BaseException) -> tuple[str, str]:
    """The kind and the message."""
    kind = error.kind if isinstance(error, Error) else type(error).__name__
    # `str` would put a KeyError's message in quotes, once more at each crossing.
    message = str(error.args[0]) if isinstance(error, KeyError) and len(error.args) == 1 else str(error)
    return kind, message.encode(errors="backslashreplace").decode()


def exception(kind: str, message: str) -> BaseException:
    """The built-in exception called `kind`, or else an `Error` of that kind, which is also a RuntimeError."""
    builtin = getattr(builtins, kind, None)
    if isinstance(builtin, type) and issubclass(builtin, BaseException) and builtin is not RuntimeError:
        with suppress(TypeError):  # A few, such as UnicodeDecodeError, need more than a message.
            return builtin(message)
    error = Error(message)
    error.kind = kind
    return error


def locate(error: BaseException, place: str) -> BaseException:
    """Says where a value failed to convert."""
    if type(error) in (BufferError, OverflowError, TypeError, ValueError):
        error.args = (f"{place}: {error}",)
    else:
        error.add_note(f"in {place}")
    return error
