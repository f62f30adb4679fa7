"""Branches and loops, whose blocks are random graphs too."""

import dataclasses

import onnx

from ..builder import Builder, Recipe, Value, declare
from ..data import BOOL, F32, FLOATS, I64
from ..sizes import Size, replaced, require


def block(b: Builder, *arguments: Value) -> Builder:
    require(b.depth < 2)
    inner = b.block(*arguments)
    inner.grow(b.between(1, 2))
    return inner


def argument(b: Builder, like: Value) -> Value:
    return b.value("a", like.dtype, like.shape, is_exact=False)


def inexact(values: list[Value]) -> list[Value]:
    return [dataclasses.replace(value, is_exact=False) for value in values]


def total(b: Builder, x: Value) -> Value:
    """One number that depends on all of `x`."""
    return b.reduce("ReduceSum", b.map("Tanh", b.cast(x, F32)), range(x.rank), keeps=False)


def flag(b: Builder) -> Value:
    """A condition that is given, or follows from a shape or from data."""
    x, source = b.pick(), b.one_of("input", "shape", "data")
    if source == "input":
        return b.input(BOOL, [], lambda _, run: run % 2 == 0)
    if source == "shape" and x.rank:
        return b.test("Less", b.node("Squeeze", [b.measure(x, b.axis(x))], [], axes=[0]), b.integers(b.between(2, 6)))
    return b.test("Greater", total(b, x), b.constant(0.3, F32))


def result_like(b: Builder, x: Value) -> Value:
    """A new value with the type of `x`, which depends on the newest one."""
    newest = b.pool[-1]
    if newest.shape != x.shape:
        newest = b.map("Add", b.cast(x, F32), total(b, newest))
    # A loop must not magnify its values without bound.
    return b.map("Identity", b.cast(b.map("Sin", b.cast(newest, F32)) if x.dtype in FLOATS else newest, x.dtype))


def graph(b: Builder, inputs: list[Value], outputs: list[Value]) -> onnx.GraphProto:
    return b.graph(list(map(declare, inputs)), [b.map("Identity", it) for it in outputs])


def branch(b: Builder) -> list[Value]:
    x, test = b.pick(), flag(b)
    sides = [block(b, x), block(b, x)]
    results = [side.pool[-1] for side in sides]
    if results[0].rank != results[1].rank:
        results = [result_like(side, x) for side in sides]
    results[1] = sides[1].cast(results[1], results[0].dtype)
    shape = [it if it == other else it.join(other, max).from_data() for it, other in zip(*(y.shape for y in results))]
    then, otherwise = (graph(side, [], [result]) for side, result in zip(sides, results))
    return inexact(b.nodes_of("If", [test], [(results[0].dtype, shape)], then_branch=then, else_branch=otherwise))


def loop(b: Builder) -> list[Value]:
    starts = [b.pick() for _ in range(b.one_of(1, 1, 2))]
    number, going, states = b.value("a", I64, []), b.value("a", BOOL, []), [argument(b, it) for it in starts]
    body = block(b, number, *states)
    ends = [result_like(body, state) for state in states]
    if len(ends) == 2 and (ends[0].dtype, ends[0].shape) == (ends[1].dtype, ends[1].shape):
        ends = b.one_of([states[1], ends[0]], ends)
    # Without an iteration, ONNX does not give the shape of what is stacked.
    stacked = [it for it in body.pool[-1:] if not any(size.unknown for size in it.shape) and b.chance(0.5)]
    steps = Size.of(b.between(len(stacked), 4))
    limit = b.integers(steps.fixed)
    if b.chance(0.5):
        steps = Size(tuple(b.between(len(stacked), 4) for _ in b.runs), True)
        limit = b.input(I64, [], lambda _, run: steps.each[run])
    goes_on = flag(body) if b.chance(0.3) else going
    steps = steps if goes_on is going else steps.from_data()
    results = [(it.dtype, it.shape) for it in starts] + [(it.dtype, (steps, *it.shape)) for it in stacked]
    text = graph(body, [number, going, *states], [goes_on, *ends, *stacked])
    return inexact(b.nodes_of("Loop", [limit, b.constant(True), *starts], results, body=text))


def growing_loop(b: Builder) -> list[Value]:
    """A loop that lengthens or shortens what it carries."""
    x, steps = b.pick(least_rank=1), b.between(0, 4)
    axis = b.one_of(0, b.axis(x))
    number, going = b.value("a", I64, []), b.value("a", BOOL, [])
    state = b.value("a", x.dtype, replaced(x.shape, axis, (x.shape[axis] * 5).from_data()), is_exact=False)
    body = block(b, number, state, x)
    if b.chance(0.8):
        end = body.node("Concat", b.rng.sample([state, result_like(body, x)], 2), state.shape, axis=axis)
    else:
        end = body.node("Slice", [state, *(b.integers([it]) for it in (1, 9999, axis))], state.shape)
    text, shape = (
        graph(body, [number, going, state], [going, end]),
        replaced(x.shape, axis, state.shape[axis].from_data()),
    )
    return inexact(b.nodes_of("Loop", [b.integers(steps), b.constant(True), x], [(x.dtype, shape)], body=text))


def scan(b: Builder) -> list[Value]:
    x, start = b.pick(least_rank=1), b.pick()
    axis = b.axis(x)
    require(x.shape[axis].least > 0 and max(x.shape[axis].each) < 20)
    state, item = argument(b, start), b.value("a", x.dtype, replaced(x.shape, axis), is_exact=False)
    body = block(b, state, item)
    y = body.pool[-1]
    require(not any(size.unknown for size in y.shape))
    place = b.between(0, y.rank)
    results = [(start.dtype, start.shape), (y.dtype, (*y.shape[:place], x.shape[axis], *y.shape[place:]))]
    axes = {"scan_input_axes": [axis], "scan_output_axes": [place]}
    directions = {f"scan_{side}_directions": [b.between(0, 1)] for side in ("input", "output")}
    text = graph(body, [state, item], [result_like(body, state), y])
    return inexact(b.nodes_of("Scan", [start, x], results, body=text, num_scan_inputs=1, **axes, **directions))


RECIPES: dict[Recipe, float] = {branch: 2, loop: 2, growing_loop: 0.7, scan: 1.2}
