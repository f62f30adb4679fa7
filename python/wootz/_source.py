"""Turns whatever names or holds a model into files that the compiler can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from . import _native
from ._errors import Error


@runtime_checkable
class Message(Protocol):
    """An `onnx.ModelProto`, without importing onnx."""

    def SerializeToString(self) -> bytes: ...


Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Message


@dataclass(frozen=True)
class ModelFile:
    """A model on disk."""

    path: Path
    external_data: list[Path]
    operators: list[str]

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.external_data]


@contextmanager
def unnamed_file() -> Iterator[Path]:
    """The path of an empty file that is in no folder, so that nothing is left however the process ends."""
    with tempfile.TemporaryFile() as file:
        yield Path(f"/proc/self/fd/{file.fileno()}")


@contextmanager
def on_disk(model: Source) -> Iterator[ModelFile]:
    """Finds or downloads a model's files, or gives one that is in memory a file for a while."""
    if isinstance(model, str | os.PathLike):
        model = _native.local_path(model)
        os.stat(model)  # For the OSError that Python programs expect.
        external, operators = _native.survey(model)
        path = Path(model).absolute()
        yield ModelFile(path, [path.parent / name for name in external], operators)
        return
    data = model.SerializeToString() if isinstance(model, Message) else model
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, but got {type(model).__name__}")
    with unnamed_file() as path:
        path.write_bytes(data)
        try:
            external, operators = _native.survey(path)
        except Error as error:
            raise Error(str(error).replace(str(path), "the data")) from None
        if external:
            raise Error(f"the model keeps weights in the file {external[0]!r}, so it must be given by its path")
        yield ModelFile(path, [], operators)
