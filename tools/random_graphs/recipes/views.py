"""Operators that only rearrange elements, and arithmetic on shapes."""

from onnx import helper, numpy_helper

from ..builder import Builder, Recipe, Value
from ..data import ANY, F32, I32, I64
from ..sizes import ONE, Size, broadcast, replaced, require, volume

FAR = 2**63 - 1


def transpose(b: Builder) -> Value:
    x = b.pick(least_rank=2)
    return b.transpose(x, *b.rng.sample(range(x.rank), x.rank))


def regroup(b: Builder) -> Value:
    """Joins neighbouring axes, and may split their product in another way."""
    x = b.pick(least_rank=1)
    first = b.axis(x)
    end = b.between(first + 1, x.rank)
    joined, sizes = volume(x.shape[first:end]), [b.size_from(x, axis) for axis in range(x.rank)]
    divisors = [it for it in range(2, 17) if not joined.unknown and all(each % it == 0 for each in joined.each)]
    factor = b.one_of(1, *divisors, *divisors)
    rest = joined.map(lambda each: each // factor)
    if all(size.least > 0 for size in x.shape) and b.chance(0.6):
        spelling: Value | int = -1
        sizes[:first] = [b.one_of(0, size) for size in sizes[:first]]
    elif not joined.is_dynamic:
        spelling = rest.fixed
    else:
        product = b.measure(x, first)
        for axis in range(first + 1, end):
            product = b.map("Mul", product, b.measure(x, axis))
        spelling = b.map("Div", product, factor)
    parts = [(spelling, rest)] + [(factor, Size.of(factor))] * (factor > 1 or b.chance(0.2))
    b.rng.shuffle(parts)
    shape = [*x.shape[:first], *(size for _, size in parts), *x.shape[end:]]
    return b.reshape(x, [*sizes[:first], *(spelt for spelt, _ in parts), *sizes[end:]], shape)


def flatten(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    axis = b.between(0, x.rank)
    return b.node("Flatten", [x], [volume(x.shape[:axis]), volume(x.shape[axis:])], axis=axis)


def squeeze(b: Builder) -> Value:
    x = b.pick()
    ones = [axis for axis, size in enumerate(x.shape) if size == ONE]
    if not ones or b.chance(0.4):
        return b.unsqueeze(x, b.between(0, x.rank))
    axis = b.one_of(*ones)
    return b.node("Squeeze", [x], replaced(x.shape, axis), axes=[b.spelt(axis, x.rank)])


def sliced_length(length: int, start: int, end: int, step: int) -> int:
    start, end = (bound + length if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return len(range(min(max(start, 0), length), min(max(end, 0), length), step))
    return len(range(min(max(start, 0), length - 1), min(max(end, -1), length - 1), step))


def slice_(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    shape, rows = list(x.shape), []
    for axis in b.rng.sample(range(x.rank), b.between(1, min(x.rank, 2))):
        step, reach = b.one_of(1, 1, 1, 2, 3, -1, -2), max(x.shape[axis].each) // 2 + 1
        low, high = b.one_of(0, 0, 1, b.between(0, reach), -reach), b.one_of(FAR, FAR, -1, reach, 2 * reach - 1)
        bounds = (low, high, step) if step > 0 else (b.one_of(-1, -2, reach), b.one_of(-FAR, 0, -reach - 1), step)
        shape[axis] = x.shape[axis].map(lambda each, bounds=bounds: sliced_length(each, *bounds))  # type: ignore[misc]
        require(b.has_empty_axes or shape[axis].least > 0)
        rows.append((*bounds[:2], b.spelt(axis, x.rank), step))
    return b.node("Slice", [x, *map(b.integers, zip(*rows))], shape)


def slice_by_size(b: Builder) -> Value:
    """A slice whose end the model computes from a shape, or is given."""
    x, other = b.pick(least_rank=1), b.rng.choice([b.pick(least_rank=1), *(it for it in b.pool if it.rank)])
    axis, source = b.axis(x), b.axis(other)
    if b.chance(0.3):
        length = Size(tuple(b.between(1, 9) for _ in b.runs), True)
        end = b.input(I64, [1], lambda _, run: [length.each[run]])
    else:
        factor, divisor = b.one_of(1, 1, 2, 3), b.one_of(1, 2, 3)
        end = b.map("Div", b.map("Add", b.map("Mul", b.measure(other, source), factor), divisor - 1), divisor)
        length = other.shape[source].map(lambda each: (each * factor + divisor - 1) // divisor)
    shape = replaced(x.shape, axis, x.shape[axis].join(length, min))
    return b.node("Slice", [x, b.integers([0]), end, b.integers([axis])], shape)


def concat(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    axis, parts = b.axis(x), [x]
    for _ in range(b.one_of(0, 1, 1, 1, 2, 3)):
        size = b.one_of(x.shape[axis], b.size())
        parts.insert(b.between(0, len(parts)), b.operand(x.dtype, replaced(x.shape, axis, size)))
    total = sum((part.shape[axis] for part in parts), Size.of(0))
    return b.node("Concat", parts, replaced(x.shape, axis, total), axis=b.spelt(axis, x.rank))


def split(b: Builder) -> list[Value]:
    x = b.pick(least_rank=1)
    axis = b.axis(x)
    length, margin = x.shape[axis].fixed, int(not b.has_empty_axes)
    cuts = sorted({b.between(margin, length - margin) for _ in range(b.between(1, 2))})
    sizes = [end - start for start, end in zip([0, *cuts], [*cuts, length])]
    results = [(x.dtype, replaced(x.shape, axis, size)) for size in sizes]
    return b.nodes_of("Split", [x], results, axis=b.spelt(axis, x.rank), split=sizes)


def expand(b: Builder) -> Value:
    x = b.pick()
    model = b.companion(x)
    require(model.rank)
    sizes = b.listed([b.size_from(model, axis) for axis in range(model.rank)])
    return b.node("Expand", [x, sizes], broadcast(x.shape, model.shape))


def tile(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    repeats = [b.one_of(1, 1, 2, 3, int(not b.has_empty_axes)) for _ in x.shape]
    return b.node(
        "Tile", [x, b.integers(repeats)], [size * it if it != 1 else size for size, it in zip(x.shape, repeats)]
    )


def pad(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    mode = b.one_of("constant", "constant", "edge", "reflect", "wrap" if b.opset >= 19 else "constant")
    shape, pads = list(x.shape), [0] * 2 * x.rank
    for axis in b.rng.sample(range(x.rank), b.between(1, min(x.rank, 2))):
        least = x.shape[axis].least
        most = 3 if mode == "constant" else min(3, least - 1)
        pads[axis :: x.rank] = [b.between(-1 if least > 2 and mode == "constant" else 0, most) for _ in range(2)]
        shape[axis] += sum(pads[axis :: x.rank])
    fill = b.operand(x.dtype, []) if mode == "constant" and b.chance(0.5) else None
    return b.node("Pad", [x, b.integers(pads), fill], shape, mode=mode)


def triangle(b: Builder) -> Value:
    x = b.pick(ANY if b.is_exotic else (F32, I64), least_rank=2)
    return b.node("Trilu", [x, b.integers(b.between(-2, 2))], x.shape, upper=b.between(0, 1))


def positions(b: Builder) -> Value:
    """A range as long as an axis, or a part of that."""
    x = b.pick(least_rank=1)
    axis, start, step = b.axis(x), b.one_of(0, 0, 1, -2), b.one_of(1, 1, 2, 3)
    dtype = b.one_of(I64, I64, I32, F32)
    end = b.cast(b.node("Squeeze", [b.measure(x, axis)], [], axes=[0]), dtype)
    length = x.shape[axis].map(lambda each: len(range(start, each, step)))
    length = x.shape[axis] if (start, step) == (0, 1) else length
    return b.node("Range", [b.constant(start, dtype), end, b.constant(step, dtype)], [length])


def filled(b: Builder) -> Value:
    x = b.pick(least_rank=1)
    [shape] = b.nodes_of("Shape", [x], [(I64, [x.rank])])
    if b.chance(0.4):
        return b.one_of(shape, b.nodes_of("Size", [x], [(I64, [])])[0])
    if x.rank == 2 and b.chance(0.5):
        element = helper.np_dtype_to_tensor_dtype(F32)
        return b.nodes_of("EyeLike", [b.cast(x, F32)], [(F32, x.shape)], dtype=element, k=b.between(-1, 1))[0]
    value = numpy_helper.from_array(b.tensor(x.dtype, [1]))
    return b.nodes_of("ConstantOfShape", [shape], [(x.dtype, x.shape)], value=value)[0]


RECIPES: dict[Recipe, float] = {
    transpose: 7,
    regroup: 7,
    flatten: 1,
    squeeze: 2,
    slice_: 6,
    slice_by_size: 1.5,
    concat: 5,
    split: 3,
    expand: 2,
    tile: 1.5,
    pad: 4,
    triangle: 1,
    positions: 1,
    filled: 1.5,
}
