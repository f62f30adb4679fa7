"""Operators that few models use, and that therefore meet their neighbours here first."""

import math

import numpy as np
from onnx import helper

from ..builder import Builder, Recipe, Value
from ..data import BYTES, F16, F32, I64
from ..sizes import Size, replaced, require
from .images import image, window
from .quantised import decode


def fourier(b: Builder) -> Value:
    x = b.pick((F32,), 2, 3)
    require(b.opset in (17, 18, 19) and all(size.least > 0 for size in x.shape) and max(x.shape[1].each) < 40)
    signal = b.unsqueeze(x, x.rank)
    return b.node("DFT", [signal], [*x.shape, 2], axis=1, inverse=b.between(0, 1))


def fold(b: Builder) -> Value:
    """Sums overlapping patches into an image."""
    pixels, taps, stride = [b.between(3, 7), b.between(3, 7)], [b.between(1, 3), b.between(1, 3)], b.between(1, 2)
    patches = math.prod((size - tap) // stride + 1 for size, tap in zip(pixels, taps))
    batch, channels = b.size(), b.between(1, 5)
    x = b.operand(F32, [batch, channels * math.prod(taps), patches])
    return b.node("Col2Im", [x, b.integers(pixels), b.integers(taps)], [batch, channels, *pixels], strides=[stride] * 2)


def rounded_up_pool(b: Builder) -> Value:
    x = image(b)
    given, _ = window(b, x, is_pool=True)
    require(given["pads"] and "dilations" not in given)
    sizes = []
    for axis, size in enumerate(x.shape[2:]):
        taps, stride, (before, after) = (
            given["kernel_shape"][axis],
            given["strides"][axis],
            given["pads"][axis :: x.rank - 2],
        )
        sizes.append((size + (before + after - taps + stride - 1)).join(stride, int.__floordiv__) + 1)
        # Opsets differ on a window that starts in the padding.
        require(all((count - 1) * stride < each + before for count, each in zip(sizes[-1].each, size.each)))
    return b.node(b.one_of("MaxPool", "AveragePool"), [x], [*x.shape[:2], *sizes], ceil_mode=1, **given)


def smooth_resize(b: Builder) -> Value:
    x, pixels = image(b, (F32,), rank=4), [b.between(2, 9), b.between(2, 9)]
    require(x.shape[0].least > 0)
    inputs = [x, None, None, b.listed([b.size_from(x, 0), b.size_from(x, 1), *pixels])]
    return b.node("Resize", inputs, [*x.shape[:2], *pixels], mode=b.one_of("linear", "cubic"), antialias=1)


def rotate(b: Builder) -> Value:
    x = b.pick((F32, F16), 4, 4)
    require(x.shape[3].fixed % 2 == 0 and all(size.least > 0 for size in x.shape))
    tables = [b.operand(x.dtype, [x.shape[0], x.shape[2], x.shape[3].fixed // 2]) for _ in range(2)]
    return b.node("RotaryEmbedding", [x, *tables], x.shape, interleaved=b.between(0, 1))


def channel_codes(b: Builder) -> Value:
    x, dtype = b.pick((F32,), 1), b.one_of(*BYTES)
    axis = b.axis(x)
    count = x.shape[axis].fixed
    require(count > 0)
    scale, zero = b.constant(b.arrays.uniform(0.01, 0.1, count), F32), b.constant(b.tensor(dtype, [count]))
    [codes] = b.nodes_of("QuantizeLinear", [x, scale, zero], [(dtype, x.shape)], axis=axis)
    return decode(b, (codes, scale, zero), axis=axis) if b.chance(0.7) else codes


def sequence(b: Builder) -> Value:
    """Takes a tensor apart, and picks one part or joins them along another axis."""
    x = b.pick((F32, I64), 2)
    axis, parts = b.axis(x), f"parts{len(b.values)}"
    require(all(size.least > 0 for size in x.shape))
    rest, place = replaced(x.shape, axis), b.axis(x)
    if b.chance(0.5):
        at = b.input(I64, [], lambda _, run: b.between(-x.shape[axis].each[run], x.shape[axis].each[run] - 1))
        y = b.value("t", x.dtype, rest, x.is_exact)
        last = helper.make_node("SequenceAt", [parts, at.name], [y.name])
    else:
        y = b.value("t", x.dtype, [*rest[:place], x.shape[axis], *rest[place:]], x.is_exact)
        last = helper.make_node("ConcatFromSequence", [parts], [y.name], axis=place, new_axis=1)
    b.nodes += [helper.make_node("SplitToSequence", [x.name], [parts], axis=axis, keepdims=0), last]
    return y


def suppress(b: Builder) -> Value:
    batch, count, classes = b.between(1, 2), b.size(), b.between(1, 3)

    def corners(sizes: list[int], _: int) -> np.ndarray:
        starts = b.arrays.random([*sizes[:2], 2])
        return np.concatenate([starts, starts + b.arrays.uniform(0.1, 0.6, starts.shape)], -1)

    scores = b.input(F32, [batch, classes, count], lambda sizes, _: b.arrays.random(sizes))
    limits = [b.integers([b.between(1, 5)]), b.constant([0.3], F32), b.constant([0.2], F32)]
    kept = Size.of(5 * batch * classes).from_data()
    return b.nodes_of(
        "NonMaxSuppression", [b.input(F32, [batch, count, 4], corners), scores, *limits], [(I64, [kept, 3])]
    )[0]


RECIPES: dict[Recipe, float] = {
    fourier: 0.7,
    fold: 0.3,
    rounded_up_pool: 1.5,
    smooth_resize: 0.5,
    rotate: 2,
    channel_codes: 1,
    sequence: 0.7,
    suppress: 0.2,
}
