"""Writes a valid graph one node at a time, and makes the random choices that recipes share.

ONNX's own schemas decide which types and attributes an operator takes in the graph's opset.
"""

import copy
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from . import data
from .case import needed
from .data import BOOL, F16, F32, F64, FLOATS, I8, I32, I64, U8
from .sizes import ONE, RUNS, Shape, Size, Unfit, broadcast, require, shape_of

# Every engine must compute these to the last bit, since they only move, pick or round numbers.
EXACT = set(
    "Abs Cast CastLike Ceil CenterCropPad Clip Compress Concat ConcatFromSequence ConstantOfShape DepthToSpace Expand "
    "EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool Hardmax Identity If Loop Max MaxPool Min Neg "
    "OneHot Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Scan SequenceAt Sign Slice SpaceToDepth Split SplitToSequence "
    "Squeeze ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Where".split()
)
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 11, 12, 13, 16, 17, 23, 31, 32, 37, 64, 67)
TYPE_WEIGHTS = {F32: 30, F16: 4, F64: 4, I32: 6, I64: 6, U8: 3, I8: 3, BOOL: 3}


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    dtype: np.dtype
    shape: Shape
    # No rounding error reaches it, so it makes sense to test it for equality.
    is_exact: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)


Result = tuple[np.dtype, Sequence[Size | int]]
Recipe = Callable[["Builder"], Value | list[Value]]


class Builder:
    def __init__(self, seed: int) -> None:
        self.rng, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.rng.choice([11, 13, 14, 17, 18, 19, 20, 21, 22, 23])
        # With NaN, infinities and extreme integers, and with functions used outside their domains.
        self.is_wild = False
        # With all the types that ONNX allows, for many of which onnxruntime has no kernel.
        self.is_exotic = False
        self.has_empty_axes = False
        self.most_elements = 6000
        self.symbols: list[Size] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.runs: list[dict[str, np.ndarray]] = [{} for _ in range(RUNS)]
        self.initializers: list[onnx.TensorProto] = []
        self.values: list[Value] = []
        self.nodes: list[onnx.NodeProto] = []
        # What later recipes may read, with the newest last.
        self.pool: list[Value] = []
        self.depth = 0
        self.recipes: dict[Recipe, float] = {}

    def block(self, *arguments: Value) -> "Builder":
        """A builder for a branch or a body, which can read all that this one has made."""
        inner = copy.copy(self)
        inner.nodes, inner.pool, inner.depth = [], [*self.pool, *arguments], self.depth + 1
        # The judge cannot look inside a block to see where onnxruntime was given what ONNX leaves undefined.
        inner.is_wild = False
        return inner

    def graph(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[Value]) -> onnx.GraphProto:
        nodes, _ = needed(self.nodes, [value.name for value in outputs])
        made = {name for node in nodes for name in node.output}
        inner = [declare(value) for value in self.values if value.name in made]
        return helper.make_graph(nodes, "graph", inputs, list(map(declare, outputs)), value_info=inner)

    def grow(self, steps: int) -> list[Value]:
        """Follows `steps` random recipes, and returns their results."""
        made: list[Value] = []
        for _ in range(30 * steps):
            [recipe] = self.rng.choices(list(self.recipes), list(self.recipes.values()))
            try:
                results = recipe(self)
            except Unfit:
                continue
            results = results if isinstance(results, list) else [results]
            made += results
            self.pool += results
            if (steps := steps - 1) == 0:
                break
        return made

    # Choices.

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def between(self, least: int, most: int) -> int:
        require(least <= most)
        return self.rng.randint(least, most)

    def dtype(self, dtypes: Sequence[np.dtype]) -> np.dtype:
        usual = self.usual(dtypes)
        return self.rng.choices(usual, [TYPE_WEIGHTS.get(dtype, 4) for dtype in usual])[0]

    def usual(self, dtypes: Sequence[np.dtype]) -> list[np.dtype]:
        return [dtype for dtype in dtypes if self.is_exotic or dtype in TYPE_WEIGHTS]

    def size(self, dynamic: float = 0.35) -> Size:
        if self.symbols and self.chance(dynamic):
            return self.rng.choice(self.symbols)
        return Size.of(0 if self.has_empty_axes and self.chance(0.1) else self.rng.choice(SIZES))

    def shape(self, rank: int) -> Shape:
        shape = [self.size() for _ in range(rank)]
        while _most(shape) > self.most_elements // 3:
            shape[self.rng.randrange(rank)] = Size.of(self.between(1, 3))
        return tuple(shape)

    def axis(self, x: Value) -> int:
        return self.between(0, x.rank - 1)

    def spelt(self, axis: int, rank: int) -> int:
        """`axis`, counted from either end."""
        return axis - rank if self.chance(0.3) else axis

    def pick(self, dtypes: Sequence[np.dtype] = data.ANY, least_rank: int = 0, most_rank: int = 6) -> Value:
        """Most often a recent value, cast or given more axes if it needs that."""
        fitting = [value for value in self.pool if value.rank <= most_rank]
        if not fitting or self.chance(0.04):
            rank = self.between(least_rank, min(most_rank, max(least_rank, 4)))
            return self.input(self.dtype(dtypes), self.shape(rank))
        ready = [value for value in fitting if value.dtype in dtypes and value.rank >= least_rank]
        among = ready if ready and self.chance(0.8) else fitting
        x = among[-1 - min(int(self.rng.expovariate(0.9)), len(among) - 1)]
        while x.rank < least_rank:
            x = self.unsqueeze(x, self.between(0, x.rank))
        return x if x.dtype in dtypes else self.cast(x, self.dtype(dtypes))

    def operand(self, dtype: np.dtype, shape: Sequence[Size | int]) -> Value:
        """A value of just this type: an earlier one, a constant or a new input."""
        shape = shape_of(shape)
        alike = [value for value in self.pool if value.shape == shape]
        if alike and (self.chance(0.6) or any(size.unknown for size in shape)):
            return self.cast(self.rng.choice(alike), dtype)
        if not any(size.is_dynamic for size in shape) and self.chance(0.6):
            return self.constant(self.tensor(dtype, [size.fixed for size in shape]))
        return self.input(dtype, shape)

    def companion(self, x: Value, dtype: np.dtype | None = None, may_widen: bool = True) -> Value:
        """A value that broadcasts with `x`, or without `may_widen` to it."""
        dtype = x.dtype if dtype is None else dtype
        for other in self.rng.sample(self.pool, min(len(self.pool), self.one_of(0, 3))):
            try:
                require(broadcast(x.shape, other.shape) == x.shape or may_widen)
                require(other is not x or self.chance(0.2))
                return self.cast(other, dtype)
            except Unfit:
                continue
        shape = list(x.shape[self.one_of(0, 0, self.between(0, x.rank)) :])
        for axis, size in enumerate(shape):
            if size.unknown or self.chance(0.25):
                shape[axis] = ONE
            elif size == ONE and may_widen and self.chance(0.3):
                shape[axis] = self.size()
            elif size.is_dynamic and self.chance(0.15):
                shape[axis] = Size(tuple(self.one_of(each, 1) for each in size.each), True)
        return self.operand(dtype, shape)

    # Leaves.

    def tensor(self, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
        return data.random_tensor(self.arrays, dtype, tuple(shape), self.is_wild and self.chance(0.7))

    def value(self, prefix: str, dtype: np.dtype, shape: Sequence[Size | int], is_exact: bool = True) -> Value:
        require(len(shape) <= 6 and (prefix == "c" or _most(shape_of(shape)) <= self.most_elements))
        self.values.append(Value(f"{prefix}{len(self.values)}", dtype, shape_of(shape), is_exact))
        return self.values[-1]

    def input(
        self, dtype: np.dtype, shape: Sequence[Size | int], make: Callable[[list[int], int], Any] | None = None
    ) -> Value:
        """`make` gives its elements, from its shape and the number of the run."""
        x = self.value("x", dtype, shape)
        require(not any(size.unknown for size in x.shape))
        # An axis with no name may be equal to another, or broadcast with it.
        names = [self._name(size) if self.chance(0.9) or not size.is_dynamic else None for size in x.shape]
        self.inputs.append(helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(dtype), names))
        for run, inputs in enumerate(self.runs):
            sizes = [size.each[run] for size in x.shape]
            inputs[x.name] = np.asarray(make(sizes, run), dtype) if make else self.tensor(dtype, sizes)
        if not make:
            self.pool.insert(0, x)
        return x

    @staticmethod
    def _name(size: Size) -> int | str:
        return "n" + "_".join(map(str, size.each)) if size.is_dynamic else size.fixed

    def constant(self, elements: Any, dtype: np.dtype | None = None) -> Value:
        array = np.asarray(elements) if dtype is None else np.asarray(elements).astype(dtype)
        c = self.value("c", array.dtype, array.shape)
        self.initializers.append(onnx.numpy_helper.from_array(array, c.name))
        return c

    def weights(self, dtype: np.dtype, shape: Sequence[int], terms: int = 1) -> Value:
        """A constant that keeps a sum of `terms` products at the size of one operand."""
        return self.constant(self.arrays.standard_normal(shape, np.float32) / max(terms, 1) ** 0.5, dtype)

    def integers(self, numbers: Any) -> Value:
        return self.constant(numbers, I64)

    # Nodes.

    def nodes_of(self, op: str, inputs: Sequence[Value | None], results: Sequence[Result], **given: Any) -> list[Value]:
        """Adds a node. What `given` names is an attribute, or a constant input if it is one in this opset."""
        domain, _, op = op.rpartition(".")
        inputs, given = list(inputs), {name: value for name, value in given.items() if value is not None}
        if not domain:
            schema = _schema(op, self.opset)
            for name in [name for name in given if name not in schema.attributes]:
                require(name in schema.inputs)
                inputs += [None] * (schema.inputs.index(name) + 1 - len(inputs))
                inputs[schema.inputs.index(name)] = self.integers(given.pop(name))
            for allowed, value in zip(_repeating(schema.input_types), inputs):
                require(value is None or _type_name(value.dtype) in allowed)
            require(
                all(
                    _type_name(dtype) in allowed
                    for allowed, (dtype, _) in zip(_repeating(schema.output_types), results)
                )
            )
        is_exact = all(value.is_exact for value in inputs if value)
        outputs = [
            self.value("t", dtype, shape, is_exact and (op in EXACT or dtype not in FLOATS)) for dtype, shape in results
        ]
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(op, names, [it.name for it in outputs], domain=domain or None, **given))
        return outputs

    def node(self, op: str, inputs: Sequence[Value | None], shape: Sequence[Size | int], **given: Any) -> Value:
        """A node whose result has the type of its first input."""
        assert inputs[0]
        return self.nodes_of(op, inputs, [(inputs[0].dtype, shape)], **given)[0]

    def map(self, op: str, x: Value, *others: Value | float, **given: Any) -> Value:
        """An elementwise node. Plain numbers take the type of `x`."""
        inputs = [x, *(it if isinstance(it, Value) else self.constant(it, x.dtype) for it in others)]
        return self.node(op, inputs, broadcast(*(it.shape for it in inputs)), **given)

    def test(self, op: str, *inputs: Value, **given: Any) -> Value:
        return self.nodes_of(op, inputs, [(BOOL, broadcast(*(it.shape for it in inputs)))], **given)[0]

    def cast(self, x: Value, dtype: np.dtype) -> Value:
        if x.dtype == dtype:
            return x
        if x.dtype in FLOATS and dtype == BOOL and not x.is_exact:
            return self.test("Greater", x, self.constant(0.25, x.dtype))
        if x.dtype in FLOATS and dtype in data.INTEGERS and not (self.is_wild and self.chance(0.2)):
            # ONNX does not define a conversion out of range.
            x = self.map("Min", self.map("Max", self.map("Mul", x, 3), 0 if dtype.kind == "u" else -100), 100)
        return self.nodes_of("Cast", [x], [(dtype, x.shape)], to=helper.np_dtype_to_tensor_dtype(dtype))[0]

    def unsqueeze(self, x: Value, axis: int) -> Value:
        shape = (*x.shape[:axis], ONE, *x.shape[axis:])
        return self.node("Unsqueeze", [x], shape, axes=[self.spelt(axis, x.rank + 1)])

    def transpose(self, x: Value, *order: int) -> Value:
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)

    def reduce(self, op: str, x: Value, axes: Sequence[int], keeps: bool = True) -> Value:
        shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes]
        return self.node(op, [x], shape, axes=[self.spelt(axis, x.rank) for axis in axes] or None, keepdims=int(keeps))

    def measure(self, x: Value, axis: int) -> Value:
        """The size of an axis, as a list of one integer that the model computes."""
        [shape] = self.nodes_of("Shape", [x], [(I64, [x.rank])])
        return self.node("Gather", [shape, self.integers([self.spelt(axis, x.rank)])], [1])

    def listed(self, parts: Sequence[Value | int]) -> Value:
        """Numbers and lists of one integer, joined."""
        if all(isinstance(part, int) for part in parts):
            return self.integers(parts)
        lists = [self.integers([part]) if isinstance(part, int) else part for part in parts]
        return self.node("Concat", lists, [len(parts)], axis=0)

    def size_from(self, x: Value, axis: int) -> Value | int:
        return self.measure(x, axis) if x.shape[axis].is_dynamic or self.chance(0.1) else x.shape[axis].fixed

    def reshape(self, x: Value, sizes: Sequence[Value | int], shape: Sequence[Size | int]) -> Value:
        """`sizes` tell the model what `shape` tells the builder."""
        may_be_empty = any(size.least == 0 for size in shape_of(shape))
        return self.node("Reshape", [x, self.listed(sizes)], shape, allowzero=1 if may_be_empty else None)


def declare(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.rank)


def _most(shape: Sequence[Size]) -> int:
    """Empty axes count as 1, since a reduction can remove them."""
    counts = [1] * RUNS
    for size in shape:
        counts = [count * max(each, 1) for count, each in zip(counts, size.each)]
    return max(counts)


def _repeating(types: list[set[str]]) -> Iterator[set[str]]:
    """An operator's last input or output may stand for several."""
    return itertools.chain(types, itertools.repeat(types[-1]))


@functools.cache
def _type_name(dtype: np.dtype) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


@dataclass(frozen=True)
class _Schema:
    attributes: set[str]
    inputs: list[str]
    input_types: list[set[str]]
    output_types: list[set[str]]


@functools.cache
def _schema(op: str, opset: int) -> _Schema:
    require(onnx.defs.has(op, opset, ""))
    schema = onnx.defs.get_schema(op, opset)
    require(not schema.deprecated)
    types = ([set(it.types) for it in ports] for ports in (schema.inputs, schema.outputs))
    return _Schema(set(schema.attributes), [it.name for it in schema.inputs], *types)
