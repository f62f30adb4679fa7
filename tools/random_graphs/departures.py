"""Where onnxruntime cannot judge: it departs from ONNX's specification, or that leaves the result open.

A difference from onnxruntime is excused only if a node that the output depends on is given such operands. The
interpreter judges those outputs all the same.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from .case import Tensors, all_nodes, blocks, names_read, needed
from .data import F16, F64, FLOATS, I8, INTEGERS

HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text()


@dataclass(frozen=True)
class Use:
    """A node, with the interpreter's values of its inputs and outputs."""

    node: onnx.NodeProto
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]

    def attribute(self, name: str) -> object:
        return next((onnx.helper.get_attribute_value(it) for it in self.node.attribute if it.name == name), None)


def has_nan(use: Use) -> bool:
    return any(it.dtype in FLOATS and np.isnan(it).any() for it in use.inputs)


def has_f16_nan(use: Use) -> bool:
    return any(it.dtype == F16 and np.isnan(it).any() for it in use.inputs)


def is_not_finite(use: Use) -> bool:
    return any(it.dtype in FLOATS and not np.isfinite(it).all() for it in use.inputs + use.outputs)


def is_out_of_range(use: Use) -> bool:
    if use.attribute("to") not in [onnx.helper.np_dtype_to_tensor_dtype(it) for it in INTEGERS]:
        return False
    pairs = [(x, y) for x in use.inputs for y in use.outputs if x.dtype in FLOATS and y.dtype in INTEGERS]
    return is_not_finite(use) or any(x.shape == y.shape and (np.trunc(x.astype(float)) != y).any() for x, y in pairs)


def saturates_infinity(use: Use) -> bool:
    return use.attribute("to") == onnx.TensorProto.FLOAT8E4M3FNUZ and is_not_finite(use)


def has_no_finite_maximum(use: Use) -> bool:
    return any(np.isnan(it).any() for it in use.outputs) or any((it == np.inf).any() for it in use.inputs)


def may_overflow(use: Use) -> bool:
    """Whether a sum of integers, or of their squares, may leave its type or the whole numbers of an f64."""
    power = 2 if use.node.op_type == "ReduceSumSquare" else 1
    integers = [it for it in use.inputs if it.dtype in INTEGERS]
    return any((np.abs(it.astype(float)) ** power).sum() >= min(np.iinfo(it.dtype).max, 2**53) for it in integers)


def narrows_to_f16(use: Use) -> bool:
    return use.attribute("to") == onnx.TensorProto.FLOAT16


def overflows_f16(use: Use) -> bool:
    return any(it.dtype == F16 and np.isinf(it).any() for it in use.outputs)


def is_f64(use: Use) -> bool:
    return any(it.dtype == F64 for it in use.inputs)


def has_no_terms(use: Use) -> bool:
    return any(it.size == 0 for it in use.inputs)


def may_saturate(use: Use) -> bool:
    """Whether a pair of products of bytes may pass 16 bits, on a CPU whose only byte multiply then saturates."""
    return not HAS_VNNI and any(it.dtype == I8 and (np.abs(it.astype(int)) > 64).any() for it in use.inputs)


def has_huge_squares(use: Use) -> bool:
    """Whether the rounding error of an f32 square may pass 1."""
    return any((np.abs(it.astype(float)) > 2**12).any() for it in use.inputs)


def has_extreme_powers(use: Use) -> bool:
    """Whether a sum of the powers in a norm may leave the normal numbers of f32."""
    order, limits = use.attribute("p") or 2, np.finfo(np.float32)
    powers = [np.abs(it[it != 0].astype(float)) ** order for it in use.inputs if it.dtype != F64]
    return any(it.sum() > limits.max or (it < limits.tiny).any() for it in powers)


def is_long_inner_product(use: Use) -> bool:
    return any(it.ndim and it.shape[-1] > 2**15 for it in use.inputs[:1])


def is_far_from_centred(use: Use) -> bool:
    """Whether the mean of a channel is several times its deviation."""
    images = [it.astype(float).reshape(*it.shape[:2], -1) for it in use.inputs if it.ndim > 2 and it.size]
    return any((np.abs(it.mean(-1)) > 4 * it.std(-1)).any() for it in images)


DEPARTURES: list[tuple[str, Callable[[Use], bool], str]] = [
    ("Cast", is_out_of_range, "ONNX does not define a float's conversion to an integer that cannot hold it"),
    ("Cast", saturates_infinity, "it saturates an infinity to a FNUZ type, where ONNX gives NaN before opset 24"),
    (
        "ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin ScatterElements ScatterND TopK Unique",
        has_nan,
        "ONNX does not say where NaN stands in an order",
    ),
    ("GlobalMaxPool MaxPool", is_not_finite, "its maximum starts from the lowest finite number"),
    ("Clip", is_not_finite, "an omitted bound is finite in ONNX's text, and infinite in its reference implementation"),
    (
        "LogSoftmax ReduceLogSumExp Softmax",
        has_no_finite_maximum,
        "ONNX's formulas disagree if a maximum is not finite",
    ),
    ("Einsum ReduceL1 ReduceMean ReduceSum ReduceSumSquare", may_overflow, "it sums integers in f64, and saturates"),
    ("Sign", has_f16_nan, "it gives an f16 NaN the sign 0, and other NaNs none"),
    ("Shrink", is_f64, "it shrinks an f64 in f32"),
    ("LRN", is_not_finite, "its running sum carries NaN and infinities beyond their window"),
    ("LRN", has_huge_squares, "its running sum keeps the rounding error of a huge square, and may turn negative"),
    (
        "GlobalLpPool LpNormalization LpPool",
        has_extreme_powers,
        "its powers overflow or vanish where the norm does not",
    ),
    ("MatMul", is_long_inner_product, "its rounding errors pile up over tens of thousands of like terms"),
    ("GRU LSTM RNN", is_not_finite, "it clips NaN in the gates to a number"),
    ("Cast", narrows_to_f16, "it skips the rounding to f16 before an operator that it computes in f32"),
    ("Add Div Mul Pow ReduceSum Sub", overflows_f16, "it keeps in f32 a result that is too large for f16"),
    ("MatMulInteger QLinearMatMul", has_no_terms, "it leaves a sum of no bytes unwritten"),
    ("ConvInteger MatMulInteger QLinearConv QLinearMatMul", may_saturate, "it saturates sums of bytes without VNNI"),
    ("InstanceNormalization", is_far_from_centred, "it scales before it subtracts the mean, and so loses digits"),
    ("QuantizeLinear", has_nan, "ONNX gives NaN no code"),
    ("DynamicQuantizeLinear", is_not_finite, "ONNX gives no scale to a range that is not finite"),
    ("DFT GridSample Resize", is_not_finite, "ONNX does not say whether a term of weight 0 is multiplied"),
]


def departures(graph: onnx.GraphProto, output: str, values: Tensors) -> Iterator[str]:
    """The reasons not to trust onnxruntime's `output`, given the main graph's `values`."""
    for outer in needed(graph.node, [output])[0]:
        # The values inside a block are not known, so its nodes are taken to see those that go in and come out.
        inner = [node for block in blocks(outer) for node in all_nodes(block)]
        names = sorted(names_read(outer)) if inner else outer.input
        inputs, outputs = ([values[name] for name in it if name in values] for it in (names, outer.output))
        for node in inner or [outer]:
            for ops, applies, reason in DEPARTURES:
                if node.op_type in ops.split() and applies(Use(node, inputs, outputs)):
                    yield reason
