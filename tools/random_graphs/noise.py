"""Measures how far rounding may move each element of a result, by running the model with random rounding errors.

A copy of the model perturbs what each inexact operator gives, and what each one that sums is given, by a little more
than a sound implementation's error. The spread of an element over several such runs takes in cancellation, bad
conditioning and the jumps of `Floor`, `ArgMax` or `If`, and is zero where the element is exact. So one tolerance need not
serve all: a well-conditioned f32 element must be right to a few parts in a million, and an integer exactly.
"""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .builder import EXACT
from .case import all_graphs, element_types

# The relative error of one operation, and the least number that is not flushed to zero.
ERRORS: dict[int, tuple[float, float]] = {
    TensorProto.FLOAT: (1e-6, 4e-38),
    TensorProto.DOUBLE: (2e-15, 1e-307),
    TensorProto.FLOAT16: (1e-3, 1e-7),
    TensorProto.BFLOAT16: (8e-3, 4e-38),
}
# One rounded operation on their operands as they are.
ROUNDED_ONCE = set(
    "Acos Acosh Add Asin Asinh Atan Atanh Cosh DequantizeLinear Div Exp LeakyRelu Log Mod Mul PRelu Pow Range "
    "Reciprocal Shrink Sinh Softsign Sqrt Sub".split()
)
# These only compare or count.
NEVER_ROUNDED = set(
    "ArgMax ArgMin Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual NonMaxSuppression NonZero QuantizeLinear Shape Size".split()
)
# These add or take away a number near 1, so a small result has the error of that.
UNIT_SCALE = set(
    "Celu Cos Elu Erf GRU Gelu LSTM LogSoftmax Mish RNN ReduceLogSum ReduceLogSumExp Selu Sigmoid Sin Softplus".split()
)
# Sums of equal terms round the same way at each step, so their error grows with the number of terms.
LONG_SUMS = set("GlobalAveragePool ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare".split())
ERROR_OF_A_TERM = 2e-9
# Their other operands are coordinates.
RESAMPLING = {"Resize", "GridSample"}


def shares_of_largest(has_winograd: bool) -> dict[str, float]:
    """An error in a coordinate or in a transform is a share of the largest element, and not of each.

    So is that of onnxruntime's LRN, which keeps a running sum. Winograd's worst element is off by about 1e-5 of the
    largest, and the margin allows twice that.
    """
    return {"DFT": 3e-6, "GridSample": 2e-6, "LRN": 1e-6, "Resize": 1e-6} | (
        dict.fromkeys(["Conv", "ConvTranspose"], 5e-6) if has_winograd else {}
    )


def with_noise(model: onnx.ModelProto, seed: int, shares: dict[str, float]) -> onnx.ModelProto:
    noisy, types = onnx.ModelProto(), element_types(model.graph)
    noisy.CopyFrom(model)
    writer = _Writer(seed, shares)
    for graph in reversed(list(all_graphs(noisy.graph))):
        writer.nodes = []
        for node in graph.node:
            writer.copy(node, types)
        graph.ClearField("node")
        graph.node.extend(writer.nodes)
    return noisy


class _Writer:
    def __init__(self, seed: int, shares: dict[str, float]) -> None:
        self.numbers, self.shares = itertools.count(10_000 * seed), shares
        self.nodes: list[onnx.NodeProto] = []

    def copy(self, original: onnx.NodeProto, types: dict[str, int]) -> None:
        node, op = onnx.NodeProto(), original.op_type
        node.CopyFrom(original)
        if op in EXACT or op in NEVER_ROUNDED:
            self.nodes.append(node)
            return
        if op not in ROUNDED_ONCE:
            for number, name in enumerate(node.input[: 1 if op in RESAMPLING else None]):
                if types.get(name) in ERRORS:
                    node.input[number] = self.perturb(name, types[name])
        floats = [name for name in node.output if types.get(name) in ERRORS]
        node.output[:] = [name + "_rounded" * (name in floats) for name in node.output]
        self.nodes.append(node)
        for name in floats:
            relative, least = ERRORS[types[name]]
            absolute = relative if op in UNIT_SCALE else least
            result = self.perturb(name + "_rounded", types[name], absolute, self.shares.get(op, 0), node.input[0])
            if op in LONG_SUMS and types[name] == TensorProto.FLOAT:
                result = self.drift(result, node.input[0])
            self.nodes.append(helper.make_node("Identity", [result], [name]))

    def perturb(self, name: str, element: int, absolute: float = 0, share: float = 0, operand: str = "") -> str:
        """`name` with its type's relative error, an `absolute` one, and one that is a `share` of the largest operand."""
        wide = TensorProto.DOUBLE if element == TensorProto.DOUBLE else TensorProto.FLOAT
        x = self.add("Cast", name, to=wide) if wide != element else name
        y = self.add("Mul", x, self.add("Add", self.uniform(x, ERRORS[element][0], wide), self.number(1, wide)))
        if absolute:
            y = self.add("Add", y, self.uniform(x, absolute, wide))
        if share:
            largest = self.add("Max", self.largest(x, wide), self.largest(self.add("Cast", operand, to=wide), wide))
            y = self.add("Add", y, self.add("Mul", largest, self.uniform(x, share, wide)))
        return self.add("Cast", y, to=element) if wide != element else y

    def drift(self, sums: str, terms: str) -> str:
        counts = [self.add("Cast", self.add("Size", it), to=TensorProto.FLOAT) for it in (terms, sums)]
        error = self.add("Mul", self.uniform(sums, ERROR_OF_A_TERM, TensorProto.FLOAT), self.add("Div", *counts))
        return self.add("Mul", sums, self.add("Add", error, self.number(1, TensorProto.FLOAT)))

    def largest(self, name: str, element: int) -> str:
        """The greatest magnitude that is finite."""
        sizes, zero = self.add("Abs", name), self.number(0, element)
        finite = self.add("Where", self.add("Less", sizes, self.number(np.inf, element)), sizes, zero)
        return self.add("ReduceMax", finite, keepdims=0)

    def uniform(self, like: str, reach: float, element: int) -> str:
        # onnxruntime's first draws from neighbouring seeds are alike.
        seed = float(next(self.numbers) * 2654435761 % 2**24)
        draws = self.add("RandomUniformLike", like, low=-1.0, high=1.0, seed=seed)
        return self.add("Mul", draws, self.number(reach, element))

    def number(self, value: float, element: int) -> str:
        return self.add("Constant", value=helper.make_tensor("", element, [], [value]))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"noise{next(self.numbers)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name
