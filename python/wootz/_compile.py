"""Compiles and loads models. Nothing is left on disk: a model keeps its library mapped."""

import os
from pathlib import Path
from typing import Literal, Unpack

from . import _native
from ._native import Model
from ._options import Keywords, Options
from ._source import ModelFile, Source, on_disk

# `cargo xtask wheel` adds this folder. A package that is built from source uses the Rust toolchain's LLVM.
_TOOLCHAIN = Path(__file__).absolute().with_name("_llvm")
if _TOOLCHAIN.is_dir():
    _native.use_bundled_toolchain(_TOOLCHAIN)


def build(model: ModelFile, options: Options, threads: int | None) -> Model:
    _native.require_runnable(options.target, threads)
    return _native.compile_and_load(model.path, options, threads, model.files)


def compile(
    model: Source,
    *,
    threads: int | None = None,
    **options: Unpack[Keywords],
) -> Model:
    """Compiles an ONNX model, given as a path, as "hf:OWNER/REPO/FILE", as bytes or as a `ModelProto`, and loads it.

    `dims` pins dynamic dimensions, and `shapes` the whole shapes of inputs. `constants` fixes the values of inputs,
    and removes them from the signature. `overridable` keeps inputs that have an initializer in it. `outputs` names
    inner tensors to add to the model's outputs. `target` is the CPU. `optimize="size"` keeps weights at their original
    size. `strict_math` keeps subnormal numbers, and avoids algorithms that can spread an infinity. `weights` rounds the
    f32 weights of products and embedding tables, and `compute` lowers the arithmetic of products; both cost accuracy.
    `threads` is `load`'s.
    """
    checked = Options.of(options)
    with on_disk(model) as file:
        return build(file, checked, threads)


def export(
    model: Source,
    output: str | os.PathLike[str],
    *,
    name: str | None = None,
    freestanding: bool = False,
    **options: Unpack[Keywords],
) -> None:
    """Compiles a model into the file `output`, and does not load it.

    A name that ends in `.a` or `.o` gives a static library or an object, with a C header beside it, and any other a
    shared library. `name` starts the model's symbols. `freestanding` makes an object that needs no C library. The other
    options are those of `compile`.
    """
    checked = Options.of(options)
    with on_disk(model) as file:
        _native.compile(file.path, output, checked, name, bool(freestanding))


def emit(
    model: Source,
    stage: Literal["graph", "kernels", "llvm", "asm"],
    **options: Unpack[Keywords],
) -> str:
    """Compiles a model as far as `stage`, and returns that as text for people. The options are those of `compile`."""
    checked = Options.of(options)
    with on_disk(model) as file:
        return _native.emit(file.path, stage, checked)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Loads a compiled model. It is native code: load only files that you would trust as programs.

    A run uses `threads` threads. None leaves that to WOOTZ_NUM_THREADS, or else to the usable cores.
    """
    return _native.load(path, threads, [])
