"""Products of bytes in ONNX's three forms, and weights that are stored as codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder import Builder, Recipe, Value
from ..data import BYTES, F16, F32, I8, I32, U8
from ..sizes import Size, require
from .images import grouping, image, pool, window
from .products import matmul_of

# Codes, their scale and their zero point.
Coded = tuple[Value, Value, Value]


def parameters(b: Builder, dtype: np.dtype, reach: float = 4) -> tuple[Value, Value]:
    zero = np.iinfo(dtype).min + b.one_of(0, 128, 128, b.between(0, 255))
    return b.constant(reach / b.one_of(64, 128, b.rng.uniform(60, 200)), F32), b.constant(zero, dtype)


def encode(b: Builder, x: Value) -> Coded:
    if x.dtype in BYTES:
        return x, *parameters(b, x.dtype)
    scale, zero = parameters(b, b.one_of(U8, U8, I8))
    return b.nodes_of("QuantizeLinear", [x, scale, zero], [(zero.dtype, x.shape)])[0], scale, zero


def encode_dynamically(b: Builder, x: Value) -> Coded:
    require(all(size.least > 0 for size in x.shape))
    codes, scale, zero = b.nodes_of("DynamicQuantizeLinear", [x], [(U8, x.shape), (F32, []), (U8, [])])
    return codes, scale, zero


def decode(b: Builder, coded: Coded, **given: Any) -> Value:
    return b.nodes_of("DequantizeLinear", coded, [(coded[1].dtype, coded[0].shape)], **given)[0]


def byte_weights(b: Builder, shape: list[int], axis: int, dtype: np.dtype) -> Coded:
    """With one scale, or one for each position along `axis`. Codes of 7 bits let the compiler take a faster path."""
    reach, terms = b.one_of(64, 128, 128), math.prod(shape) // max(shape[axis], 1)
    middle, each = 128 * (dtype == U8), b.one_of([], [shape[axis]])
    codes = b.constant(b.arrays.integers(-reach, reach, shape) + middle, dtype)
    scale = b.constant(b.arrays.uniform(1, 2, each) / reach / max(terms, 1) ** 0.5, F32)
    return codes, scale, b.constant(np.full(each, middle + b.one_of(0, 0, 0, 3)), dtype)


def byte_product(b: Builder, x: Value, op: str, sizes: list[int], shape: Sequence[Size | int], **given: Any) -> Value:
    """A `Conv` or a `MatMul` of `x` with byte weights of `sizes`, as floats of `shape`."""
    form, axis = b.one_of("QDQ", "QDQ", "linear", "integer", "dynamic"), 0 if op == "Conv" else 1
    coded = encode_dynamically(b, x) if form == "dynamic" and x.dtype == F32 else encode(b, x)
    weights = byte_weights(b, sizes, axis, I8 if coded[0].dtype == I8 else b.one_of(I8, I8, U8))
    if form == "QDQ":
        factors = [decode(b, coded), decode(b, weights, axis=axis if weights[1].rank else None)]
        y = b.node(op, factors, shape, **given)
        return decode(b, encode(b, b.map("Relu", y) if b.chance(0.5) else y)) if b.chance(0.7) else y
    if form == "linear":
        scale, zero = parameters(b, coded[0].dtype)
        bias = [b.constant(b.arrays.integers(-999, 999, sizes[0]), I32)] * (op == "Conv" and b.chance(0.6))
        [y] = b.nodes_of("QLinear" + op, [*coded, *weights, scale, zero, *bias], [(zero.dtype, shape)], **given)
        return decode(b, (y, scale, zero))
    require(op == "MatMul" or weights[1].rank == 0)
    [sums] = b.nodes_of(op + "Integer", [coded[0], weights[0], coded[2], weights[2]], [(I32, shape)], **given)
    return b.map("Mul", b.cast(sums, F32), b.map("Mul", coded[1], weights[1]))


def byte_dense_of(b: Builder, x: Value, columns: int) -> Value:
    return byte_product(b, x, "MatMul", [x.shape[-1].fixed, columns], [*x.shape[:-1], columns])


def byte_dense(b: Builder) -> Value:
    return byte_dense_of(b, b.pick((F32, *BYTES), 2), b.size(0).fixed)


def byte_conv(b: Builder) -> Value:
    x = image(b, (F32, *BYTES))
    (groups, filters), (given, sizes) = grouping(b, x.shape[1].fixed), window(b, x)
    weights = [filters, x.shape[1].fixed // groups, *given["kernel_shape"]]
    return byte_product(b, x, "Conv", weights, [x.shape[0], filters, *sizes], group=groups, **given)


def byte_matmul(b: Builder) -> Value:
    """Neither operand need be constant."""
    x = encode(b, b.pick((F32, *BYTES), 2))
    y = encode(b, b.operand(b.one_of(*BYTES), [x[0].shape[-1], b.size()]))
    return b.nodes_of("MatMulInteger", [x[0], y[0], x[2], y[2]], [(I32, [*x[0].shape[:-1], y[0].shape[-1]])])[0]


def round_trip(b: Builder) -> Value | list[Value]:
    x = b.pick((F32, *BYTES))
    coded = encode_dynamically(b, x) if x.dtype == F32 and b.chance(0.2) else encode(b, x)
    if b.chance(0.3):
        return coded[0]
    b.pool.append(decode(b, coded))
    return pool(b) if x.rank == 4 and b.chance(0.5) else b.pool.pop()


def coded_dense_of(b: Builder, x: Value, columns: int) -> Value:
    """A product in floats, whose weights are blocks of codes, or 16-bit floats."""
    terms, block, form = x.shape[-1].fixed, b.one_of(16, 32, 64, 128), b.one_of("bits", "bits", "blocks", "halves")
    blocks = -(-terms // block)
    require(terms > 0 and columns > 0)
    if form == "halves":
        return matmul_of(b, x, b.cast(b.weights(F16, [terms, columns], terms), F32))
    if form == "blocks" and b.opset >= 21:
        codes, zeros = (b.constant(b.arrays.integers(-8, 8, [it, columns]), I8) for it in (terms, blocks))
        scales = b.constant(b.arrays.uniform(0.1, 0.3, [blocks, columns]) / terms**0.5, F32)
        return matmul_of(b, x, decode(b, (codes, scales, zeros), axis=0, block_size=block))
    bits = b.one_of(4, 4, 8)
    codes = b.constant(b.arrays.integers(256, size=[columns, blocks, block * bits // 8]), U8)
    scales = b.constant(b.arrays.uniform(2, 4, [columns, blocks]) / 2**bits / terms**0.5, F32)
    zeros = b.constant(b.arrays.integers(256, size=[columns, -(-blocks * bits // 8)]), U8)
    inputs, given = [x, codes, scales, b.one_of(zeros, None)], {"K": terms, "N": columns, "bits": bits}
    return b.node("com.microsoft.MatMulNBits", inputs, [*x.shape[:-1], columns], block_size=block, **given)


def coded_dense(b: Builder) -> Value:
    return coded_dense_of(b, b.pick((F32,), 2), b.size(0).fixed)


RECIPES: dict[Recipe, float] = {byte_dense: 2, byte_conv: 2.5, byte_matmul: 0.7, round_trip: 2, coded_dense: 1.2}
