"""Compiles and loads models. Nothing is left on disk: a model keeps its library mapped."""

import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self, SupportsIndex, TypeAlias, get_args, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._errors import Error
from ._native import Model

# `cargo xtask wheel` adds this folder. A package that is built from source uses the Rust toolchain's LLVM.
_TOOLCHAIN = Path(__file__).absolute().with_name("_llvm")
if _TOOLCHAIN.is_dir():
    _native.use_bundled_toolchain(_TOOLCHAIN)


@runtime_checkable
class Message(Protocol):
    """An `onnx.ModelProto`, without importing onnx."""

    def SerializeToString(self) -> bytes: ...


Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Message
Goal: TypeAlias = Literal["speed", "size"]
WeightType: TypeAlias = Literal["f16", "bf16", "int8", "int4"]
Compute: TypeAlias = Literal["bf16", "int8"]


@dataclass(frozen=True)
class Options:
    """Compiler options in one spelling: sorted by name where the order means nothing, with the CPU resolved."""

    dims: list[tuple[str, int]]
    shapes: list[tuple[str, list[int]]]
    constants: list[tuple[str, np.dtype[Any], tuple[int, ...], bytes]]
    overridable: list[str]
    outputs: list[str]
    target: str
    optimize: Goal
    strict_math: bool
    weights: WeightType | None
    compute: Compute | None

    @classmethod
    def of(
        cls,
        dims: Mapping[str, SupportsIndex] | None,
        shapes: Mapping[str, Sequence[SupportsIndex]] | None,
        constants: Mapping[str, ArrayLike] | None,
        overridable: Sequence[str],
        outputs: Sequence[str],
        target: str,
        optimize: Goal,
        strict_math: bool,
        weights: WeightType | None,
        compute: Compute | None,
    ) -> Self:
        if optimize not in get_args(Goal):
            raise ValueError(f"optimize: expected 'speed' or 'size', but got {optimize!r}")
        for option, given, choices in (("weights", weights, WeightType), ("compute", compute, Compute)):
            if given is not None and given not in get_args(choices):
                raise ValueError(f"{option}: expected None or one of {get_args(choices)}, but got {given!r}")
        arrays = [(name, np.asarray(value)) for name, value in _entries("constants", constants)]
        return cls(
            [(name, _size(f"dims[{name!r}]", size)) for name, size in _entries("dims", dims)],
            [(name, _shape(f"shapes[{name!r}]", shape)) for name, shape in _entries("shapes", shapes)],
            [(name, array.dtype, array.shape, array.tobytes()) for name, array in arrays],
            sorted(_names("overridable", overridable)),
            _names("outputs", outputs),
            _native.resolve_target(target),
            optimize,
            bool(strict_math),
            weights,
            compute,
        )


def _entries(option: str, given: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{option}: expected a dict with names as its keys, but got {given!r}")
    return sorted(given.items())


def _names(option: str, given: Sequence[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option}: expected a list of names, but got {given!r}")
    return names


def _size(place: str, size: SupportsIndex) -> int:
    if not isinstance(size, SupportsIndex):
        raise TypeError(f"{place}: expected an integer, but got {size!r}")
    if not 0 <= operator.index(size) < 2**63:
        raise ValueError(f"{place}: {size} is not a size")
    return operator.index(size)


def _shape(place: str, shape: Sequence[SupportsIndex]) -> list[int]:
    if not isinstance(shape, Sequence | np.ndarray):
        raise TypeError(f"{place}: expected a sequence of integers, but got {shape!r}")
    return [_size(place, size) for size in shape]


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
    with tempfile.TemporaryDirectory(prefix="wootz-") as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(data)
        try:
            external, operators = _native.survey(path)
        except Error as error:
            raise Error(str(error).replace(str(path), "the data")) from None
        if external:
            raise Error(f"the model keeps weights in the file {external[0]!r}, so it must be given by its path")
        yield ModelFile(path, [], operators)


def build(model: ModelFile, options: Options, threads: int | None) -> Model:
    with tempfile.TemporaryDirectory(prefix="wootz-") as folder:
        library = Path(folder, "model.so")
        _native.compile(model.path, library, options)
        return _native.load(library, threads, model.files)


def compile(
    model: Source,
    *,
    dims: Mapping[str, SupportsIndex] | None = None,
    shapes: Mapping[str, Sequence[SupportsIndex]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    overridable: Sequence[str] = (),
    outputs: Sequence[str] = (),
    target: str = "native",
    optimize: Goal = "speed",
    strict_math: bool = False,
    weights: WeightType | None = None,
    compute: Compute | None = None,
    threads: int | None = None,
) -> Model:
    """Compiles an ONNX model, given as a path, as "hf:OWNER/REPO/FILE", as bytes or as a `ModelProto`, and loads it.

    `dims` pins dynamic dimensions, and `shapes` the whole shapes of inputs. `constants` fixes the values of inputs,
    and removes them from the signature. `overridable` keeps inputs that have an initializer in it. `outputs` names
    inner tensors to add to the model's outputs. `target` is the CPU. `optimize="size"` keeps weights at their original
    size. `strict_math` keeps subnormal numbers, and avoids algorithms that can spread an infinity. `weights` rounds the
    f32 weights of products and embedding tables, and `compute` lowers the arithmetic of products; both cost accuracy.
    `threads` is `load`'s.
    """
    options = Options.of(dims, shapes, constants, overridable, outputs, target, optimize, strict_math, weights, compute)
    with on_disk(model) as file:
        return build(file, options, threads)


def export(
    model: Source,
    output: str | os.PathLike[str],
    *,
    name: str | None = None,
    freestanding: bool = False,
    dims: Mapping[str, SupportsIndex] | None = None,
    shapes: Mapping[str, Sequence[SupportsIndex]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    overridable: Sequence[str] = (),
    outputs: Sequence[str] = (),
    target: str = "native",
    optimize: Goal = "speed",
    strict_math: bool = False,
    weights: WeightType | None = None,
    compute: Compute | None = None,
) -> None:
    """Compiles a model into the file `output`, and does not load it.

    A name that ends in `.a` or `.o` gives a static library or an object, with a C header beside it, and any other a
    shared library. `name` starts the model's symbols. `freestanding` makes an object that needs no C library. The other
    options are those of `compile`.
    """
    options = Options.of(dims, shapes, constants, overridable, outputs, target, optimize, strict_math, weights, compute)
    with on_disk(model) as file:
        _native.compile(file.path, output, options, name, bool(freestanding))


def emit(
    model: Source,
    stage: Literal["graph", "kernels", "llvm", "asm"],
    *,
    dims: Mapping[str, SupportsIndex] | None = None,
    shapes: Mapping[str, Sequence[SupportsIndex]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    overridable: Sequence[str] = (),
    outputs: Sequence[str] = (),
    target: str = "native",
    optimize: Goal = "speed",
    strict_math: bool = False,
    weights: WeightType | None = None,
    compute: Compute | None = None,
) -> str:
    """Compiles a model as far as `stage`, and returns that as text for people. The options are those of `compile`."""
    options = Options.of(dims, shapes, constants, overridable, outputs, target, optimize, strict_math, weights, compute)
    with on_disk(model) as file:
        return _native.emit(file.path, stage, options)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Loads a compiled model. It is native code: load only files that you would trust as programs.

    A run uses `threads` threads. None leaves that to WOOTZ_NUM_THREADS, or else to the usable cores.
    """
    return _native.load(path, threads, [])
