"""Convolution, pooling and resampling."""

import math
from typing import Any

from ..builder import Builder, Recipe, Value
from ..data import BYTES, F16, F32, I64
from ..sizes import Size, require


def image(b: Builder, dtypes: Any = (F32, F16), rank: int | None = None) -> Value:
    """A tensor with a fixed number of channels, and with pixels in every run."""
    rank = rank or b.one_of(3, 4, 4, 4, 4, 5)
    x = b.pick(dtypes, rank, rank)
    if x.shape[1].is_dynamic or any(size.least == 0 for size in x.shape[1:]):
        require(b.chance(0.3))
        x = b.input(x.dtype, [b.one_of(1, 2, b.size()), b.one_of(1, 3, 4, 8, 16, 17), *b.shape(rank - 2)])
    require(all(size.least > 0 for size in x.shape[1:]))
    return x


def window(b: Builder, x: Value, is_pool: bool = False) -> tuple[dict[str, Any], list[Size]]:
    """The attributes of a sliding window, and the sizes that it leaves."""
    rows, sizes = [], []
    for size in x.shape[2:]:
        taps, stride = b.one_of(1, 2, 3, 3, 3, 4, 5), b.one_of(1, 1, 1, 2, 2, 3)
        dilation = 1 if is_pool and b.opset < 19 else b.one_of(1, 1, 1, 1, 2)
        # No window of a pool may lie wholly in the padding.
        most = 0 if is_pool and dilation > 1 else taps - 1 if is_pool else taps
        before, after = (b.one_of(0, min(taps // 2, most), b.between(0, most)) for _ in range(2))
        if size.least + before + after < (taps - 1) * dilation + 1:
            taps, before, after = 1, 0, 0
        rows.append((taps, stride, dilation, before, after))
        sizes.append((size + (before + after - (taps - 1) * dilation - 1)).join(stride, int.__floordiv__) + 1)
    taps_, strides, dilations, befores, afters = map(list, zip(*rows))
    given = {"kernel_shape": taps_, "strides": strides, "pads": befores + afters}
    if max(dilations) > 1:
        return given | {"dilations": dilations}, sizes
    if b.chance(0.15) and all(taps >= stride for taps, stride in zip(taps_, strides)):
        sizes = [(size + (stride - 1)).join(stride, int.__floordiv__) for size, stride in zip(x.shape[2:], strides)]
        return given | {"pads": None, "auto_pad": b.one_of("SAME_UPPER", "SAME_LOWER")}, sizes
    return given, sizes


def grouping(b: Builder, channels: int) -> tuple[int, int]:
    """A number of groups, and of filters."""
    groups = b.one_of(1, 1, channels, b.one_of(*(it for it in range(1, channels + 1) if channels % it == 0)))
    return groups, groups * (b.one_of(1, 1, 2, 3) if groups > 1 else b.one_of(1, 2, 5, 8, 16, 19, 32))


def conv(b: Builder) -> Value:
    x = image(b)
    (groups, filters), (given, sizes) = grouping(b, x.shape[1].fixed), window(b, x)
    shape = [filters, x.shape[1].fixed // groups, *given["kernel_shape"]]
    weights = b.weights(x.dtype, shape, math.prod(shape[1:])) if b.chance(0.8) else b.operand(x.dtype, shape)
    bias = b.operand(x.dtype, [filters]) if b.chance(0.6) else None
    return b.node("Conv", [x, weights, bias], [x.shape[0], filters, *sizes], group=groups, **given)


def conv_transpose(b: Builder) -> Value:
    x = image(b)
    (groups, filters), rows, sizes = grouping(b, x.shape[1].fixed), [], []
    for size in x.shape[2:]:
        taps, stride, dilation = b.between(1, 4), b.one_of(1, 2, 2, 3), b.one_of(1, 1, 1, 2)
        before, after, extra = b.between(0, taps // 2), b.between(0, (taps - 1) // 2), b.between(0, stride - 1)
        rows.append((taps, stride, dilation, extra, before, after))
        sizes.append(size * stride + ((taps - 1) * dilation + 1 + extra - stride - before - after))
    taps_, strides, dilations, extras, befores, afters = map(list, zip(*rows))
    weights = b.weights(x.dtype, [x.shape[1].fixed, filters // groups, *taps_], x.shape[1].fixed // groups)
    inputs = [x, weights, b.operand(x.dtype, [filters]) if b.chance(0.5) else None]
    given = {"strides": strides, "dilations": dilations, "output_padding": extras, "pads": befores + afters}
    return b.node("ConvTranspose", inputs, [x.shape[0], filters, *sizes], group=groups, **given)


def pool(b: Builder) -> Value | list[Value]:
    op = b.one_of("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool")
    x = image(b, (F32, F16, *BYTES) if op == "MaxPool" else (F32, F16))
    if op.startswith("Global"):
        return b.node(op, [x], [*x.shape[:2], *[1] * (x.rank - 2)])
    given, sizes = window(b, x, is_pool=True)
    shape = [*x.shape[:2], *sizes]
    if op == "MaxPool" and b.chance(0.15):
        return b.nodes_of(op, [x], [(x.dtype, shape), (I64, shape)], **given)
    return b.node(op, [x], shape, count_include_pad=b.between(0, 1) if op == "AveragePool" else None, **given)


def resize(b: Builder) -> Value:
    mode = b.one_of("nearest", "nearest", "linear", "linear", "cubic")
    x = image(b, (F32, *BYTES) if mode == "nearest" else (F32,), rank=4)
    given = {
        "mode": mode,
        "coordinate_transformation_mode": b.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    }
    region = b.constant([], F32) if b.opset < 13 else None
    if mode == "nearest":
        # With other scales, a coordinate that is exactly on a boundary may be computed on either side of it.
        require(given["coordinate_transformation_mode"] != "align_corners")
        given["nearest_mode"] = b.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    if mode == "nearest" or b.chance(0.5):
        scales = [b.one_of(1, 2, 2, 4, 0.5 if size.least > 1 else 1) for size in x.shape[2:]]
        sizes = [
            size.join(int(2 * scale), lambda each, twice: each * twice // 2) for size, scale in zip(x.shape[2:], scales)
        ]
        return b.node("Resize", [x, region, b.constant([1, 1, *scales], F32)], [*x.shape[:2], *sizes], **given)
    require(x.shape[0].least > 0)
    pixels = [b.between(1, 14), b.between(1, 14)]
    target = b.listed([b.size_from(x, 0), b.size_from(x, 1), *pixels])
    return b.node("Resize", [x, region, region, target], [*x.shape[:2], *pixels], **given)


def grid_sample(b: Builder) -> Value:
    x = image(b, (F32,), rank=4)
    grid = b.input(F32, [x.shape[0], *b.shape(2), 2], lambda sizes, _: b.arrays.uniform(-1.3, 1.3, sizes))
    given = {"padding_mode": b.one_of("zeros", "border", "reflection"), "align_corners": b.between(0, 1)}
    return b.node("GridSample", [x, grid], [*x.shape[:2], *grid.shape[1:3]], **given)


def shuffle(b: Builder) -> Value:
    x = image(b, (F32,), rank=4)
    batch, channels, *pixels = x.shape
    if channels.fixed % 4 == 0:
        shape = [batch, Size.of(channels.fixed // 4), *(size * 2 for size in pixels)]
        return b.node("DepthToSpace", [x], shape, blocksize=2, mode=b.one_of("DCR", "CRD"))
    require(all(each % 2 == 0 for size in pixels for each in size.each))
    shape = [batch, channels * 4, *(size.join(2, int.__floordiv__) for size in pixels)]
    return b.node("SpaceToDepth", [x], shape, blocksize=2)


RECIPES: dict[Recipe, float] = {conv: 9, conv_transpose: 2, pool: 6, resize: 3, grid_sample: 0.5, shuffle: 2}
