"""Gathers, scatters and sorts, and operators whose sizes depend on data."""

import math
from collections.abc import Sequence

import numpy as np

from ..builder import Builder, Recipe, Value
from ..data import ANY, BOOL, F32, F64, I8, I32, I64, INTEGERS, NUMBERS
from ..sizes import Size, replaced, require, shape_of, volume
from .elementwise import condition, numbers


def indices(b: Builder, x: Value, axis: int, shape: Sequence[Size | int], dtype: np.dtype) -> Value:
    """Positions along an axis of `x`, from either end: constant, given or computed."""
    length, shape = x.shape[axis], shape_of(shape)
    require(length.least > 0)
    if b.chance(0.25):
        return b.cast(b.map("Mod", b.operand(I64, shape), b.node("Squeeze", [b.measure(x, axis)], [], axes=[0])), dtype)
    if not any(size.is_dynamic for size in shape) and b.chance(0.5):
        return b.constant(b.arrays.integers(-length.least, length.least, [size.fixed for size in shape]), dtype)
    return b.input(dtype, shape, lambda sizes, run: b.arrays.integers(-length.each[run], length.each[run], sizes))


def gather(b: Builder) -> Value:
    x = b.pick(least_rank=1) if b.chance(0.8) else b.weights(F32, [b.between(1, 40), b.size(0).fixed])
    axis = b.axis(x)
    at = indices(b, x, axis, b.shape(b.between(0, 2)), b.one_of(I64, I32))
    return b.node("Gather", [x, at], replaced(x.shape, axis, *at.shape), axis=b.spelt(axis, x.rank))


def gather_elements(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    axis = b.axis(x)
    at = indices(b, x, axis, replaced(x.shape, axis, b.size()), b.one_of(I64, I32))
    return b.node("GatherElements", [x, at], at.shape, axis=b.spelt(axis, x.rank))


def gather_nd(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    shared = b.between(0, min(1, x.rank - 1))
    depth, lead = b.between(1, x.rank - shared), (*x.shape[:shared], *b.shape(b.between(0, 2)))
    parts = [indices(b, x, shared + axis, [*lead, 1], I64) for axis in range(depth)]
    at = b.node("Concat", parts, [*lead, depth], axis=-1)
    return b.node("GatherND", [x, at], [*lead, *x.shape[shared + depth :]], batch_dims=shared or None)


def combination(b: Builder) -> str | None:
    return b.one_of(None, *["add"] * (b.opset >= 16), *["max", "min"] * (b.opset >= 18))


def scatter_elements(b: Builder) -> Value:
    x, reduction = numbers(b, 1), combination(b)
    axis = b.axis(x)
    if reduction:
        at = indices(b, x, axis, replaced(x.shape, axis, b.size()), b.one_of(I64, I32))
    else:
        # ONNX does not define two updates of one place.
        count = b.between(1, x.shape[axis].least)

        def distinct(sizes: list[int], run: int) -> np.ndarray:
            keys = b.arrays.random([*sizes[:axis], x.shape[axis].each[run], *sizes[axis + 1 :]])
            return keys.argsort(axis).take(range(count), axis)

        at = b.input(I64, replaced(x.shape, axis, count), distinct)
    inputs = [x, at, b.operand(x.dtype, at.shape)]
    return b.node("ScatterElements", inputs, x.shape, axis=b.spelt(axis, x.rank), reduction=reduction)


def scatter_nd(b: Builder) -> Value:
    x, reduction = numbers(b, 1), combination(b)
    depth = b.between(1, x.rank)
    bounds = [size.least for size in x.shape[:depth]]
    count = b.between(1, min(9, math.prod(bounds)))

    def places(*_: object) -> np.ndarray:
        flat = b.arrays.choice(math.prod(bounds), count, replace=reduction is not None)
        return np.stack(np.unravel_index(flat, bounds), -1)

    at = b.integers(places()) if b.chance(0.5) else b.input(I64, [count, depth], places)
    return b.node("ScatterND", [x, at, b.operand(x.dtype, [count, *x.shape[depth:]])], x.shape, reduction=reduction)


def top_k(b: Builder) -> list[Value]:
    x = numbers(b, 1)
    axis = b.axis(x)
    count = Size.of(b.between(1, x.shape[axis].least))
    k = b.integers([count.fixed])
    if b.chance(0.3):
        count = Size(tuple(b.between(1, each) for each in x.shape[axis].each), True)
        k = b.input(I64, [1], lambda _, run: [count.each[run]])
    results = [(dtype, replaced(x.shape, axis, count)) for dtype in (x.dtype, I64)]
    return b.nodes_of("TopK", [x, k], results, axis=b.spelt(axis, x.rank), largest=b.between(0, 1))


def one_hot(b: Builder) -> Value:
    x, depth = b.map("Mod", b.pick((I64,), 1), 9, fmod=1), b.between(1, 7)
    axis = b.between(0, x.rank)
    inputs = [x, b.integers(depth), b.constant([b.one_of(0, -1), 2], F32)]
    shape = [*x.shape[:axis], Size.of(depth), *x.shape[axis:]]
    return b.nodes_of("OneHot", inputs, [(F32, shape)], axis=b.spelt(axis, x.rank + 1))[0]


def reverse_sequence(b: Builder) -> Value:
    x, batch = b.pick(least_rank=2), b.between(0, 1)
    steps = x.shape[1 - batch]
    require(steps.least > 0)
    lengths = b.input(I64, [x.shape[batch]], lambda sizes, run: b.arrays.integers(1, steps.each[run] + 1, sizes))
    return b.node("ReverseSequence", [x, lengths], x.shape, batch_axis=batch, time_axis=1 - batch)


def non_zero(b: Builder) -> list[Value]:
    """The positions where a condition holds, and often the elements there."""
    x = b.pick(least_rank=1)
    test = condition(b, x)
    count = volume(test.shape).from_data()
    [at] = b.nodes_of("NonZero", [test], [(I64, [test.rank, count])])
    if test.shape != x.shape or b.chance(0.3):
        return [at]
    return [b.node("GatherND", [x, b.transpose(at, 1, 0)], [count])]


def compress(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    axis = b.axis(x)
    shape = replaced(x.shape, axis, x.shape[axis].from_data())
    return b.node("Compress", [x, b.operand(BOOL, [x.shape[axis]])], shape, axis=b.spelt(axis, x.rank))


def unique(b: Builder) -> list[Value]:
    x = b.pick(NUMBERS if b.is_exotic else (F32, F64, I64, I8), 1)
    require(x.is_exact or x.dtype in INTEGERS)
    total = volume(x.shape)
    count = total.from_data()
    results = [(x.dtype, [count]), (I64, [count]), (I64, [total]), (I64, [count])]
    return b.nodes_of("Unique", [x], results[: b.between(1, 4)], sorted=b.between(0, 1))


def centre_crop(b: Builder) -> Value:
    x = b.pick(ANY, 1)
    axis, size = b.axis(x), b.between(1, 12)
    require(x.shape[axis].least > 0)
    return b.node("CenterCropPad", [x, b.integers([size])], replaced(x.shape, axis, size), axes=[axis])


RECIPES: dict[Recipe, float] = {
    gather: 5,
    gather_elements: 2,
    gather_nd: 1.5,
    scatter_elements: 2,
    scatter_nd: 2,
    top_k: 2,
    one_hot: 0.7,
    reverse_sequence: 0.5,
    non_zero: 1.5,
    compress: 1.5,
    unique: 0.7,
    centre_crop: 0.4,
}
