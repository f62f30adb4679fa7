"""The operators of `com.microsoft`, one node at a time, held against onnxruntime, which defines them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from library import Library, poisoned_like
from onnx import helper, numpy_helper

TOLERANCE = {"float32": 1e-5, "float16": 2e-3}  # As a share of an output's largest magnitude.
RNG = np.random.default_rng(0)


@dataclass
class Weight:
    """An operand that the model holds."""

    array: np.ndarray


class Case:
    """One node. `None` omits an operand, and `outputs` has a dash for each output that is omitted."""

    def __init__(self, op_type: str, *operands: np.ndarray | Weight | None, outputs: str = "y", **attributes: Any):
        names = ["" if operand is None else f"x{number}" for number, operand in enumerate(operands)]
        self.feeds = {name: x for name, x in zip(names, operands) if isinstance(x, np.ndarray)}
        self.weights = [numpy_helper.from_array(x.array, n) for n, x in zip(names, operands) if isinstance(x, Weight)]
        results = [name.strip("-") for name in outputs.split()]
        attributes.setdefault("domain", "com.microsoft")
        self.node = helper.make_node(op_type, names, results, **attributes)

    def model(self, is_dynamic: bool) -> onnx.ModelProto:
        def declare(name: str, x: np.ndarray) -> onnx.ValueInfoProto:
            shape = [None] * x.ndim if is_dynamic else x.shape
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

        inputs = [declare(name, x) for name, x in self.feeds.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        graph = helper.make_graph([self.node], "case", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


Cases = Iterator[tuple[str, Case]]


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def half(*shape: int) -> np.ndarray:
    return normal(*shape).astype(np.float16)


def weight(*shape: int) -> Weight:
    return Weight(normal(*shape) / 2)


def i32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def tables(pairs: int) -> list[Weight]:
    angles = 3 * normal(12, pairs)
    return [Weight(np.cos(angles)), Weight(np.sin(angles))]


def attention() -> Cases:
    def case(*rest: np.ndarray | None, width: int = 48, **attributes: Any) -> Case:
        return Case("Attention", normal(2, 3, 10), weight(10, width), weight(width), *rest, num_heads=2, **attributes)

    yield "plain", case()
    yield "sizes", case(width=44, qkv_hidden_sizes=[16, 16, 12], scale=0.2)
    yield "ends", case(i32([3, 1]))
    yield "ends and starts", case(i32([3, 2, 1, 0]), mask_filter_value=-2.0)
    yield "mask of keys", case(i32([[0, 1, 1], [1, 1, 0]]), None, normal(1, 2, 3, 3))
    yield "mask of pairs", case(i32(RNG.integers(0, 2, (2, 3, 3))), mask_filter_value=-3.0, unidirectional=1)
    yield "past", case(i32([[0, 1, 1, 1, 1]] * 2), normal(2, 2, 2, 2, 8), outputs="y present", unidirectional=1)


def multi_head_attention() -> Cases:
    def case(*operands: np.ndarray | Weight | None, **attributes: Any) -> Case:
        return Case("MultiHeadAttention", normal(2, 3, 16), *operands, num_heads=2, **attributes)

    def tokens(length: int) -> list[np.ndarray]:
        return [normal(2, length, 16), normal(2, length, 16)]

    past = [normal(2, 2, 4, 8), normal(2, 2, 4, 8)]
    yield "cross", case(normal(2, 5, 16), normal(2, 5, 12), weight(44), i32([5, 2]), scale=0.5)
    yield "masks", case(*tokens(5), None, i32([[1, 1, 0, 1, 0]] * 2), normal(2, 1, 3, 5))
    yield "packed lengths", case(*tokens(5), None, i32([4, 2, 0, 3, 6, 0, 5, 10]))
    yield "causal", case(*tokens(3), unidirectional=1)
    yield "causal with more keys", case(*tokens(5), unidirectional=1)
    yield "heads and their present", case(*past, weight(48), outputs="y key value")
    yield "past", case(*tokens(3), weight(48), None, None, *past, outputs="y key value", unidirectional=1)


def group_query_attention() -> Cases:
    def case(
        queries: int,
        cached: int | None,
        lengths: Sequence[int],
        *rest: np.ndarray | Weight | None,
        is_packed: bool = False,
        make: Callable[..., np.ndarray] = normal,
        **attributes: Any,
    ) -> Case:
        batch = len(lengths)
        new = [make(batch, queries, heads * 32) for heads in ([8] if is_packed else [4, 2, 2])]
        past = [None if cached is None else make(batch, 2, cached, 32) for _ in "kv"]
        operands = [*[*new, None, None][:3], *past, i32(lengths) - 1, i32(max(lengths)), *rest]
        return Case("GroupQueryAttention", *operands, outputs="y key value", num_heads=4, kv_num_heads=2, **attributes)

    yield "prompt", case(5, None, [5, 2])
    yield "prompt with an empty past", case(3, 0, [3], *tables(16), do_rotary=1, is_packed=True)
    yield "ragged step", case(1, 6, [7, 3], *tables(16), do_rotary=1, rotary_interleaved=1)
    yield "roomy cache", case(1, 9, [4, 2], scale=0.1, softcap=1.5)
    yield "second prompt", case(3, 4, [7], *tables(8), do_rotary=1, local_window_size=2)
    yield "positions", case(1, 4, [5, 5], *tables(16), np.array([[9], [2]]), do_rotary=1)
    yield "positions in a prompt", case(3, None, [3], *tables(16), np.array([[4, 1, 7]]), do_rotary=1)
    yield "bias and sinks", case(2, 3, [5], None, None, None, normal(1, 4, 2, 5), weight(4), softcap=2.0)
    yield "smooth", case(3, None, [3], smooth_softmax=1)
    yield "bidirectional", case(3, 2, [5], causal=0)
    yield "chunks", case(3, 9, [7, 5], *tables(16), *[None] * 7, i32([3, 3]), do_rotary=1)
    yield "half", case(1, 4, [5], make=half)


def rotary_embedding() -> Cases:
    name, positions = "RotaryEmbedding", RNG.integers(0, 12, (2, 3))
    yield "tokens", Case(name, normal(2, 3, 16), positions, *tables(4))
    yield "heads from an offset", Case(name, normal(2, 2, 3, 8), np.array([5]), *tables(4), interleaved=1)
    for interleaved in (0, 1):
        attributes = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        yield f"partial {interleaved}", Case(name, normal(2, 3, 20), positions, *tables(2), **attributes)


def normalizations() -> Cases:
    x, vectors = normal(2, 3, 20), [weight(20) for _ in range(3)]
    yield "skip", Case("SkipLayerNormalization", x, normal(2, 3, 20), *vectors, outputs="y - - sum", epsilon=0.1)
    yield "shared skip", Case("SkipLayerNormalization", x, normal(3, 20), vectors[0])
    yield "half", Case("SkipLayerNormalization", half(2, 3, 20), half(2, 3, 20), half(20), half(20))
    yield "skip", Case("SkipSimplifiedLayerNormalization", x, normal(2, 3, 20), *vectors[:2], outputs="y - - sum")
    yield "rows", Case("SkipSimplifiedLayerNormalization", normal(3, 20), normal(3, 20), vectors[0], epsilon=0.5)
    yield "axes", Case("SimplifiedLayerNormalization", x, weight(3, 20), outputs="y gain", axis=1, domain="")

    name, ids = "EmbedLayerNormalization", i32([[6, 0, 2], [1, 1, 5]])
    words, places, segments, mask = weight(7, 20), weight(8, 20), weight(2, 20), i32([[1, 1, 1], [1, 0, 0]])
    yield "bert", Case(name, ids, ids % 2, words, places, segments, *vectors[:2], mask, outputs="y index sum")
    yield "positions", Case(name, ids, None, words, places, None, *vectors[:2], None, ids[:1] + 1, outputs="y index")


def products() -> Cases:
    yield "scaled", Case("FusedMatMul", normal(2, 5, 3), weight(6, 5), alpha=0.3, transA=1, transB=1)
    yield "batches", Case("FusedMatMul", normal(3, 2, 4, 5), normal(5, 2, 4, 6), transBatchA=1, transBatchB=1)
    yield "both", Case("FusedMatMul", normal(5, 2, 3), normal(2, 6, 5), transBatchA=1, transA=1, transB=1)
    yield "vector", Case("FusedMatMul", normal(5), normal(2, 5, 6), transA=1)

    image, filters = normal(2, 4, 6, 5), [weight(6, 4, 3, 3), weight(6)]
    activations = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "Clip": [-1.0, 2.0]}
    for activation, values in {**activations, "HardSigmoid": [0.3, 0.4]}.items():
        yield activation, Case("FusedConv", image, *filters, activation=activation, activation_params=values or None)
    yield "sum", Case("FusedConv", image, *filters, normal(2, 6, 6, 5), activation="Relu", pads=[1] * 4)

    def packed(*shape: int) -> Weight:
        return Weight(RNG.integers(0, 256, shape, np.uint8))

    def quantized(bits: int, *rest: Weight | None) -> Case:
        operands = [normal(2, 3, 80), packed(6, 3, 4 * bits), weight(6, 3), *rest]
        return Case("MatMulNBits", *operands, K=80, N=6, bits=bits, block_size=32)

    yield "symmetric", quantized(4)
    yield "zero points and bias", quantized(4, packed(6, 2), None, weight(6))
    yield "float zero points", quantized(4, weight(6, 3))
    yield "bytes", quantized(8, packed(6, 3))


def activations() -> Cases:
    x = 3 * normal(2, 3, 20)
    yield "plain", Case("Gelu", x)
    yield "plain", Case("FastGelu", x)
    yield "bias", Case("FastGelu", x, weight(20))
    yield "plain", Case("BiasGelu", x, weight(20))
    yield "plain", Case("QuickGelu", x)
    yield "alpha", Case("QuickGelu", x, alpha=0.5)


FAMILIES = [attention, multi_head_attention, group_query_attention, rotary_embedding]
FAMILIES += [normalizations, products, activations]
CASES = [pytest.param(case, id=f"{case.node.op_type} {name}") for family in FAMILIES for name, case in family()]


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnxruntime(compiled: Callable[..., Path], case: Case, is_dynamic: bool) -> None:
    session = onnxruntime.InferenceSession(case.model(True).SerializeToString(), providers=["CPUExecutionProvider"])
    expected = session.run(None, case.feeds)
    library = Library(compiled(case.model(is_dynamic)))
    actual = library.bind(list(case.feeds.values()), [poisoned_like(output) for output in expected])()
    for got, wanted in zip(actual, expected, strict=True):
        tolerance = TOLERANCE.get(wanted.dtype.name, 0) * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=False)
