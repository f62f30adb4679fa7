"""Reductions, running totals, softmax and normalisation."""

from ..builder import Builder, Recipe, Value
from ..data import F16, F32, F64, FLOATS, I32, I64, INTEGERS, NUMBERS
from ..sizes import ONE, replaced, require
from .elementwise import bounded, numbers, positive


def some_axes(b: Builder, x: Value) -> list[int]:
    return b.rng.sample(range(x.rank), b.one_of(1, 1, b.between(1, x.rank)))


def reduce(b: Builder) -> Value:
    op = "Reduce" + b.one_of(*"Sum Sum Sum Mean Mean Max Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split())
    x = b.pick(NUMBERS, 1) if op in ("ReduceMax", "ReduceMin") else numbers(b, 1)
    axes = some_axes(b, x)
    # ONNX does not say how integers round, nor what the mean of nothing is.
    require(x.dtype in FLOATS or op not in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"))
    require(op != "ReduceMean" or all(x.shape[axis].least > 0 for axis in axes))
    if op == "ReduceProd":
        # Whether a long product overflows depends on its order.
        x = b.map("Sign", x) if x.dtype in INTEGERS else b.map("Add", b.map("Mul", b.map("Tanh", x), 0.01), 1)
    return b.reduce(op, positive(b, x) if op == "ReduceLogSum" else x, axes, keeps=b.chance(0.6))


def position_of_extreme(b: Builder) -> Value:
    x = b.pick(NUMBERS if b.is_exotic else (F32, F16, F64, I32), 1)
    axis, keeps = b.axis(x), b.between(0, 1)
    require(x.shape[axis].least > 0)
    given = {"axis": b.spelt(axis, x.rank), "keepdims": keeps, "select_last_index": b.one_of(None, 1)}
    return b.nodes_of(b.one_of("ArgMax", "ArgMin"), [x], [(I64, replaced(x.shape, axis, *[ONE] * keeps))], **given)[0]


def running_total(b: Builder) -> Value:
    x = numbers(b, 1)
    axis = b.integers(b.spelt(b.axis(x), x.rank))
    return b.node("CumSum", [x, axis], x.shape, exclusive=b.between(0, 1), reverse=b.between(0, 1))


def softmax_of(b: Builder, x: Value, axis: int) -> Value:
    if b.opset >= 13 and b.chance(0.7):
        return b.map("Softmax", x, axis=b.spelt(axis, x.rank))
    weights = b.map("Exp", b.map("Sub", x, b.reduce("ReduceMax", x, [axis])))
    return b.map("Div", weights, b.reduce("ReduceSum", weights, [axis]))


def softmax(b: Builder) -> Value:
    x = b.pick(FLOATS, 1)
    axis = b.one_of(x.rank - 1, b.axis(x))
    if b.chance(0.5):
        return softmax_of(b, x, axis)
    return b.map(b.one_of("Softmax", "LogSoftmax", "LogSoftmax", "Hardmax"), x, axis=b.spelt(axis, x.rank))


def layer_norm_of(b: Builder, x: Value) -> Value:
    """Along the last axis, as one node or spelt out."""
    last, is_centred = [x.rank - 1], b.chance(0.6)
    require(x.shape[-1].least > 0)
    scale = b.operand(x.dtype, x.shape[-1:])
    if b.opset >= (17 if is_centred else 23) and b.chance(0.6):
        shift = b.operand(x.dtype, x.shape[-1:]) if is_centred and b.chance(0.7) else None
        return b.node("LayerNormalization" if is_centred else "RMSNormalization", [x, scale, shift], x.shape)
    x = b.map("Sub", x, b.reduce("ReduceMean", x, last)) if is_centred else x
    squares = b.map("Pow", x, 2) if b.chance(0.5) else b.map("Mul", x, x)
    spread = b.map("Sqrt", b.map("Add", b.reduce("ReduceMean", squares, last), 1e-3))
    return b.map("Mul", b.map("Div", x, spread), scale)


def layer_norm(b: Builder) -> Value:
    return layer_norm_of(b, b.pick(FLOATS, 1))


def channel_norm(b: Builder) -> Value:
    x = b.pick((F32, F16), 3)
    channels = x.shape[1].fixed
    require(channels > 0)
    scale, shift, mean = (b.weights(x.dtype, [channels]) for _ in range(3))
    op = b.one_of("BatchNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN")
    if op == "BatchNormalization":
        variance = b.constant(b.arrays.uniform(0.3, 2, channels), x.dtype)
        return b.node(op, [x, scale, shift, mean, variance], x.shape)
    require(all(size.least > 0 for size in x.shape[1:]))
    if op == "LRN":
        require(x.rank == 4)
        return b.node(op, [x], x.shape, size=b.one_of(1, 3, 5), alpha=0.5)
    require(op == "InstanceNormalization" or b.opset >= 21)
    groups = b.one_of(*(it for it in range(1, channels + 1) if channels % it == 0))
    return b.node(op, [x, scale, shift], x.shape, epsilon=0.01, num_groups=groups if op[0] == "G" else None)


def unit_length(b: Builder) -> Value:
    x = bounded(b, b.pick((F32, F64), 1), 50)
    return b.node("LpNormalization", [x], x.shape, axis=b.spelt(b.axis(x), x.rank), p=b.between(1, 2))


RECIPES: dict[Recipe, float] = {
    reduce: 10,
    position_of_extreme: 1.5,
    running_total: 1.5,
    softmax: 4,
    layer_norm: 3,
    channel_norm: 3,
    unit_length: 0.5,
}
