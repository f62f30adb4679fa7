"""The compiler's options: the keywords that callers give, and the checked form that is compiled with and hashed."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, SupportsIndex, TypeAlias, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from . import _native

Goal: TypeAlias = Literal["speed", "size"]
WeightType: TypeAlias = Literal["f16", "bf16", "int8", "int4"]
Compute: TypeAlias = Literal["bf16", "int8"]


class Keywords(TypedDict, total=False):
    """What every function that compiles a model takes. `wootz.compile` describes each."""

    dims: Mapping[str, SupportsIndex] | None
    shapes: Mapping[str, Sequence[SupportsIndex]] | None
    constants: Mapping[str, ArrayLike] | None
    overridable: Sequence[str]
    outputs: Sequence[str]
    target: str
    optimize: Goal
    strict_math: bool
    weights: WeightType | None
    compute: Compute | None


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
    def of(cls, given: Keywords) -> Self:
        for keyword in given:
            if keyword not in Keywords.__annotations__:
                raise TypeError(
                    f"unexpected keyword {keyword!r}; the options are {', '.join(Keywords.__annotations__)}"
                )
        optimize, weights, compute = given.get("optimize", "speed"), given.get("weights"), given.get("compute")
        if optimize not in get_args(Goal):
            raise ValueError(f"optimize: expected 'speed' or 'size', but got {optimize!r}")
        for option, choice, choices in (("weights", weights, WeightType), ("compute", compute, Compute)):
            if choice is not None and choice not in get_args(choices):
                raise ValueError(f"{option}: expected None or one of {get_args(choices)}, but got {choice!r}")
        if not isinstance(target := given.get("target", "native"), str):
            raise TypeError(f"target: expected the name of a CPU, but got {target!r}")
        arrays = [(name, np.asarray(value)) for name, value in _entries("constants", given.get("constants"))]
        return cls(
            [(name, _size(f"dims[{name!r}]", size)) for name, size in _entries("dims", given.get("dims"))],
            [(name, _shape(f"shapes[{name!r}]", shape)) for name, shape in _entries("shapes", given.get("shapes"))],
            [(name, array.dtype, array.shape, array.tobytes()) for name, array in arrays],
            sorted(_names("overridable", given.get("overridable", ()))),
            _names("outputs", given.get("outputs", ())),
            _native.resolve_target(target),
            optimize,
            bool(given.get("strict_math")),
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
