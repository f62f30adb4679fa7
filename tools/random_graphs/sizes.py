"""The size of an axis in each of a graph's runs, which lets a recipe see that its node is valid in all of them."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

RUNS = 3


class Unfit(Exception):
    """A recipe cannot go on with what it has picked, so another is tried."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Size:
    """Sizes are equal if they are so in every run, whether or not the compiler can prove it."""

    each: tuple[int, ...]
    is_dynamic: bool = field(default=False, compare=False)
    # Set if the size depends on data. Then `each` only bounds it, and it equals nothing but itself.
    unknown: object = None

    @staticmethod
    def of(size: "Size | int") -> "Size":
        return size if isinstance(size, Size) else Size((size,) * RUNS)

    def from_data(self) -> "Size":
        """Any size up to this one."""
        return Size(self.each, True, object())

    @property
    def least(self) -> int:
        return 0 if self.unknown else min(self.each)

    @property
    def fixed(self) -> int:
        require(not self.is_dynamic)
        return self.each[0]

    def map(self, function: Callable[[int], int]) -> "Size":
        return Size(tuple(map(function, self.each)), self.is_dynamic, self.unknown and object())

    def join(self, other: "Size | int", function: Callable[[int, int], int]) -> "Size":
        other = Size.of(other)
        each = tuple(map(function, self.each, other.each))
        return Size(each, self.is_dynamic or other.is_dynamic, (self.unknown or other.unknown) and object())

    def __add__(self, other: "Size | int") -> "Size":
        return self.join(other, operator.add)

    def __mul__(self, other: "Size | int") -> "Size":
        return self.join(other, operator.mul)


Shape = tuple[Size, ...]
ONE = Size.of(1)


def shape_of(sizes: Iterable[Size | int]) -> Shape:
    return tuple(map(Size.of, sizes))


def volume(shape: Shape) -> Size:
    return shape[0] if len(shape) == 1 else math.prod(shape, start=ONE)


def replaced(shape: Shape, axis: int, *sizes: Size | int) -> Shape:
    return shape[:axis] + shape_of(sizes) + shape[axis + 1 :]


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = [ONE] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return tuple(result)


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b:
        return a if a.is_dynamic else b
    if ONE in (a, b):
        return b if a == ONE else a
    require(not (a.unknown or b.unknown) and all(x == y or 1 in (x, y) for x, y in zip(a.each, b.each)))
    return a.join(b, lambda x, y: y if x == 1 else x)
