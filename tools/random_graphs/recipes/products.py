"""Matrix products, attention and recurrent layers."""

import numpy as np

from ..builder import Builder, Recipe, Value
from ..data import BOOL, F16, F32, FLOATS, I32
from ..sizes import ONE, Size, broadcast, require
from .elementwise import numbers
from .reductions import softmax_of


def matmul_of(b: Builder, x: Value, y: Value) -> Value:
    rows, columns = x.shape[-2:-1], y.shape[-1:] if y.rank > 1 else ()
    return b.node("MatMul", [x, y], [*broadcast(x.shape[:-2], y.shape[:-2]), *rows, *columns])


def dense_of(b: Builder, x: Value, columns: int) -> Value:
    """A product with constant weights, and often a bias."""
    terms = x.shape[-1].fixed
    y = matmul_of(b, x, b.weights(x.dtype, [terms, columns], terms))
    return b.map("Add", y, b.weights(x.dtype, [columns])) if b.chance(0.5) else y


def dense(b: Builder) -> list[Value]:
    """Products of one left operand, which the compiler may join."""
    x = b.pick(FLOATS, 1)
    return [dense_of(b, x, b.size(0).fixed) for _ in range(b.one_of(1, 1, 1, 2, 3))]


def matmul(b: Builder) -> Value:
    x = numbers(b, 1)
    batch = [b.one_of(size, size, ONE) for size in x.shape[b.between(0, x.rank) : -2]]
    if x.rank > 1 and b.chance(0.2):
        return matmul_of(b, x, b.transpose(x, *range(x.rank - 2), x.rank - 1, x.rank - 2))
    if b.chance(0.1):
        return matmul_of(b, x, b.operand(x.dtype, x.shape[-1:]))
    if x.rank > 1 and b.chance(0.3):
        return matmul_of(b, b.operand(x.dtype, [*batch, b.size(), x.shape[-2]]), x)
    return matmul_of(b, x, b.operand(x.dtype, [*batch, x.shape[-1], b.size()]))


def gemm(b: Builder) -> Value:
    x, flips = b.pick(FLOATS, 2, 2), [b.between(0, 1), b.between(0, 1)]
    rows, terms, columns = x.shape[flips[0]], x.shape[1 - flips[0]], b.size(0.1)
    y = b.operand(x.dtype, [columns, terms] if flips[1] else [terms, columns])
    bias = b.operand(x.dtype, b.one_of([], [columns], [rows, 1], [rows, columns])) if b.chance(0.7) else None
    scales = {"alpha": b.one_of(None, 0.5, -2.0), "beta": b.one_of(None, 0.25)}
    return b.node("Gemm", [x, y, bias], [rows, columns], transA=flips[0], transB=flips[1], **scales)


def einsum(b: Builder) -> Value:
    x = numbers(b, 1)
    sizes = dict(zip("abcdef", x.shape)) | {"z": b.size()}
    left = "abcdef"[: x.rank]
    terms = [left] + ["".join(b.rng.sample(list(sizes), b.between(1, min(3, len(sizes)))))] * b.chance(0.8)
    letters = sorted(set("".join(terms)))
    result = "".join(b.rng.sample(letters, b.between(0, len(letters))))
    inputs = [x, *(b.operand(x.dtype, [sizes[letter] for letter in term]) for term in terms[1:])]
    return b.node("Einsum", inputs, [sizes[letter] for letter in result], equation=f"{','.join(terms)}->{result}")


def attention_of(b: Builder, queries: Value, keys: Value, values: Value) -> Value:
    """Attention on the last two axes, in one of the spellings that exporters use."""
    rank, scale, lengths = queries.rank, queries.shape[-1].fixed ** -0.5, [queries.shape[-2], keys.shape[-2]]
    if b.opset >= 23 and rank == 4 and b.chance(0.6):
        mask = b.operand(queries.dtype, lengths) if b.chance(0.4) else None
        shape = [*queries.shape[:-1], values.shape[-1]]
        return b.node("Attention", [queries, keys, values, mask], shape, is_causal=b.between(0, 1))
    keys, is_early = b.transpose(keys, *range(rank - 2), rank - 1, rank - 2), b.chance(0.4)
    if is_early:
        queries, keys = (b.map("Mul", it, scale**0.5) for it in (queries, keys))
    scores = matmul_of(b, queries, keys)
    scores = scores if is_early else b.map("Div", scores, 1 / scale)
    mask = b.one_of(None, "added", "given", "causal")
    if mask == "added":
        scores = b.map("Add", scores, b.companion(scores, may_widen=False))
    elif mask:
        # Each query keeps its first key.
        def visible(sizes: list[int], _: int) -> np.ndarray:
            return (
                np.tri(sizes[0], sizes[1])
                if mask == "causal"
                else (b.arrays.random(sizes) < 0.7) | (np.arange(sizes[1]) == 0)
            )

        inputs = [b.input(BOOL, lengths, visible), scores, b.constant(b.one_of(-np.inf, -1e4), scores.dtype)]
        [scores] = b.nodes_of("Where", inputs, [(scores.dtype, scores.shape)])
    return matmul_of(b, softmax_of(b, scores, rank - 1), values)


def attention(b: Builder) -> Value:
    x = b.pick((F32, F16), 2, 4)
    length = b.one_of(x.shape[-2], b.size())
    require(x.shape[-1].least > 0 and length.least > 0)
    keys, values = (b.operand(x.dtype, [*x.shape[:-2], length, width]) for width in (x.shape[-1], b.size(0)))
    return attention_of(b, x, keys, values)


def recurrent(b: Builder) -> list[Value]:
    x = b.pick((F32,), 3, 3)
    (steps, batch, width), hidden = x.shape, b.one_of(1, 3, 8, 17)
    require(min(size.least for size in x.shape) > 0)
    op, gates = b.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = b.one_of("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    state: list[Size | int] = [ways, batch, hidden]
    inputs = [
        x,
        *(b.weights(F32, [ways, gates * hidden, terms], 4 * terms) for terms in (width.fixed, hidden)),
        b.weights(F32, [ways, 2 * gates * hidden]) if b.chance(0.6) else None,
        b.input(I32, [batch], lambda sizes, run: b.arrays.integers(1, steps.each[run] + 1, sizes))
        if b.chance(0.3)
        else None,
        b.operand(F32, state) if b.chance(0.4) else None,
    ]
    given = {"direction": direction, "linear_before_reset": b.between(0, 1) if op == "GRU" else None}
    return b.nodes_of(op, inputs, [(F32, [steps, *state]), (F32, state)], hidden_size=hidden, **given)


RECIPES: dict[Recipe, float] = {dense: 4, matmul: 5, gemm: 2, einsum: 1.5, attention: 1.5, recurrent: 0.5}
