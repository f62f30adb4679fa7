"""Small networks of layers that are large enough for the fast templates, and for threads to share their work."""

import math

from .builder import Builder, Recipe, Value
from .data import ANY, F16, F32
from .recipes.images import window
from .recipes.products import attention_of, dense_of
from .recipes.quantised import byte_dense_of, byte_product, coded_dense_of
from .recipes.reductions import layer_norm_of
from .sizes import Size


def varying(b: Builder, *choices: int) -> Size:
    """One of `choices`, or a dynamic size that takes several."""
    return Size(tuple(b.one_of(*choices) for _ in b.runs), True) if b.chance(0.5) else Size.of(b.one_of(*choices))


def samples(b: Builder) -> Size:
    return b.one_of(Size.of(1), Size.of(2), Size.of(3), Size((2, 1, 3), True), Size((2, 1, 3), True))


def finish(b: Builder, y: Value) -> Value:
    """An epilogue, which may add an earlier tensor."""
    earlier = [it for it in b.pool if it.shape == y.shape and it.dtype == F32]
    y = b.map(b.one_of("Add", "Add", "Mul"), y, b.one_of(*earlier)) if earlier and b.chance(0.4) else y
    op = b.one_of(None, None, "Relu", "Relu", "LeakyRelu", "Sigmoid", "Clip")
    y = b.map(op, y, *([0, 6] if op == "Clip" else [])) if op else y
    b.pool.append(y)
    return y


def convolve(b: Builder, x: Value, filters: int, taps: int | None, groups: int = 1, in_bytes: bool = False) -> Value:
    """With `taps`, the filter is square and keeps the image's size, or halves it. Otherwise it is of any kind."""
    given, sizes = window(b, x)
    if taps:
        stride = b.one_of(1, 1, 1, 2) if taps > 1 else 1
        given = {"kernel_shape": [taps] * (x.rank - 2), "pads": [taps // 2] * 2 * (x.rank - 2)}
        given["strides"] = [stride] * (x.rank - 2)
        sizes = [(size + (stride - 1)).join(stride, int.__floordiv__) for size in x.shape[2:]]
    weights, shape = (
        [filters, x.shape[1].fixed // groups, *given["kernel_shape"]],
        [x.shape[0], Size.of(filters), *sizes],
    )
    if in_bytes:
        return finish(b, byte_product(b, x, "Conv", weights, shape, group=groups, **given))
    inputs = [x, b.weights(F32, weights, math.prod(weights[1:])), b.one_of(None, b.weights(F32, [filters]))]
    return finish(b, b.node("Conv", inputs, shape, group=groups, **given))


def filters(b: Builder) -> Value:
    """Winograd's transforms, in floats and in bytes, and the products that stand in for them."""
    pixels = [varying(b, 7, 9, 14, 16, 19, 23) for _ in range(2)] if b.chance(0.8) else [varying(b, 37, 64, 131, 200)]
    x, in_bytes = b.input(F32, [samples(b), b.one_of(16, 32, 32, 33, 48), *pixels]), b.chance(0.35)
    x = finish(b, x) if b.chance(0.5) else x
    for _ in range(b.one_of(1, 1, 2)):
        x = convolve(b, x, b.one_of(16, 32, 32, 35, 48), b.one_of(3, 3, 3, 5, 1, None), in_bytes=in_bytes)
    return x


def bottleneck(
    b: Builder, pixels: tuple[int, ...] = (7, 12, 15, 16, 29), widths: tuple[int, ...] = (8, 16, 20, 37)
) -> Value:
    """A first layer, a depthwise one or a pool, and a pointwise one."""
    x = b.input(F32, [samples(b), b.one_of(1, 3, 4), varying(b, *pixels), varying(b, *pixels)])
    width, in_bytes = b.one_of(*widths), b.chance(0.25)
    x = convolve(b, x, width, b.one_of(1, 1, 3), in_bytes=in_bytes)
    if b.chance(0.25):
        given, sizes = window(b, x, is_pool=True)
        x = b.node(b.one_of("MaxPool", "AveragePool"), [x], [*x.shape[:2], *sizes], **given)
    else:
        x = convolve(b, x, width, b.one_of(3, 3, 5, None), width, in_bytes)
    return convolve(b, x, b.one_of(3, 8, 16), 1, in_bytes=in_bytes) if b.chance(0.7) else x


def bands(b: Builder) -> Value:
    """The same on images beyond the cache."""
    b.most_elements = 1_400_000
    return bottleneck(b, (75, 96, 101), (32, 64))


def perceptron(b: Builder) -> Value:
    """Products of few rows and of many, with weights in every form."""
    rows = b.one_of([], [], [varying(b, 1, 2, 4, 5, 7, 13, 33)], [varying(b, 50, 101, 131)])
    widths = (16, 24, 48, 67) if rows and rows[0].least >= 50 else (32, 64, 100, 128, 160, 257, 400)
    x = b.input(
        F32, [b.one_of(samples(b), varying(b, 2, 4, 5, 7)) if not rows else samples(b), *rows, b.one_of(*widths)]
    )
    for _ in range(b.one_of(1, 1, 2)):
        x = layer_norm_of(b, x) if b.chance(0.25) else x
        x = finish(b, b.one_of(dense_of, byte_dense_of, coded_dense_of)(b, x, b.one_of(*widths)))
    return x


def halves(b: Builder) -> Value:
    """Strassen's algorithm, with the samples on either axis of the product's rows."""
    sizes, is_time_first = (
        [b.one_of(Size.of(1), Size.of(2), Size((2, 1, 1), True)), varying(b, 80, 81, 85)],
        b.chance(0.3),
    )
    x = b.input(F32, [*(reversed(sizes) if is_time_first else sizes), b.one_of(256, 288)])
    x = finish(b, x) if b.chance(0.3) else x
    x = b.transpose(x, 1, 0, 2) if is_time_first else x
    y = finish(b, b.one_of(dense_of, dense_of, coded_dense_of)(b, x, b.one_of(256, 288)))
    return b.transpose(y, 1, 0, 2) if is_time_first else y


def transformer(b: Builder) -> list[Value]:
    """Attention between projections, perhaps with heads that share a cache of keys and values."""
    heads, sharers, width, batch = b.one_of(1, 2), b.one_of(1, 1, 2, 3), b.one_of(8, 16, 24, 32), samples(b)
    has_cache, past = b.chance(0.6), Size(tuple(b.one_of(0, 1, 19, 70, 300) for _ in b.runs), True)
    length = Size((b.one_of(1, 1, 2), b.one_of(5, 16, 33), 1), True) if has_cache else varying(b, 1, 3, 7, 16, 33, 50)
    x = b.input(F32, [batch, length, heads * sharers * width])
    x, stored = layer_norm_of(b, x) if b.chance(0.3) else x, b.one_of(F32, F32, F16)

    def project(count: int) -> Value:
        split = b.reshape(dense_of(b, x, count * width), [0, 0, count, width], [batch, length, count, width])
        return b.transpose(split, 0, 2, 1, 3)

    def share(y: Value) -> Value:
        shape = [batch, heads, sharers, *y.shape[2:]]
        y = b.node("Expand", [b.unsqueeze(y, 2), b.integers([1, 1, sharers, 1, 1])], shape)
        return b.reshape(y, [0, heads * sharers, -1, width], [batch, heads * sharers, *shape[3:]])

    def append(y: Value) -> Value:
        parts = [b.input(stored, [batch, heads, past, width]), b.cast(y, stored)]
        return b.node("Concat", parts, [batch, heads, past + length, width], axis=2)

    cache = [append(project(heads)) if has_cache else project(heads) for _ in range(2)]
    y = attention_of(b, project(heads * sharers), *(share(b.cast(it, F32)) for it in cache))
    y = b.reshape(b.transpose(y, 0, 2, 1, 3), [0, 0, -1], x.shape)
    return [finish(b, dense_of(b, y, heads * width)) if b.chance(0.5) else y, *(cache if has_cache else [])]


def large_tensors(b: Builder) -> list[Value]:
    """Any recipes, on tensors that are worth sharing among threads."""
    b.most_elements = 120_000
    shape = b.one_of([b.one_of(40_000, 50_021)], [varying(b, 3, 7), 5003], [1009, varying(b, 17, 32)], [3, 67, 131])
    b.input(b.dtype([F32, *b.usual(ANY)]), shape)
    return b.grow(b.between(1, 3))


# How often each is made.
NETWORKS: dict[Recipe, float] = {
    filters: 5,
    bottleneck: 4,
    bands: 0.15,
    perceptron: 6,
    halves: 0.5,
    transformer: 3,
    large_tensors: 4,
}
