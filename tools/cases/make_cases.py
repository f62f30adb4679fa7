#!/usr/bin/env python3
"""Write small, valid ONNX models that are easy to get wrong, with expected outputs.

Usage: make_cases.py OUT_DIR        (needs numpy, onnx and onnxruntime)

The layout is that of the ONNX backend tests:

    OUT_DIR/<case>/model.onnx
    OUT_DIR/<case>/test_data_set_N/{input_K.pb,output_K.pb}

Expected outputs are computed here with numpy. The script fails unless onnxruntime
(optimisations off) or the ONNX reference evaluator confirms them. Shapes, element types,
integers and booleans must match exactly; floats within RTOL and ATOL, NaN equal to NaN.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.random import Generator
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RTOL, ATOL = 1e-3, 1e-5
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

Array = NDArray[Any]
Tensors = dict[str, Array]
Shape = Sequence[int | str]


class Case(NamedTuple):
    model: ModelProto
    data_sets: list[tuple[Tensors, Tensors]]  # (inputs, expected outputs), in graph order
    side_files: Mapping[str, bytes] = {}


# Building a case


def f32(values: Any) -> Array:
    return np.asarray(values, np.float32)


def i64(values: Any) -> Array:
    return np.asarray(values, np.int64)


def normal(rng: Generator, *shape: int) -> Array:
    return f32(rng.standard_normal(shape))


def op(op_type: str, inputs: str, outputs: str, **attributes: Any) -> NodeProto:
    """A node with comma-separated names; an empty name omits an optional input or output."""
    input_names = inputs.split(",") if inputs else []
    return helper.make_node(op_type, input_names, outputs.split(","), **attributes)


def value(name: str, shape: Shape, dtype: Any = np.float32) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


def build(
    nodes: Sequence[NodeProto],
    feeds: Sequence[Tensors],
    expect: Callable[..., Mapping[str, Any]],
    *,
    weights: Mapping[str, Array] = {},
    shapes: Mapping[str, Shape] = {},
    opset: int = 17,
) -> Case:
    """One data set per feed; `expect` takes a feed's arrays in order and names the outputs.

    Inputs and outputs are declared as in the first data set, unless listed in `shapes`.
    """

    def narrow(result: Any) -> Array:
        array = np.asarray(result)
        return f32(array) if array.dtype == np.float64 else array

    def declare(tensors: Tensors) -> list[ValueInfoProto]:
        return [value(name, shapes.get(name, a.shape), a.dtype) for name, a in tensors.items()]

    data_sets = [(feed, {name: narrow(y) for name, y in expect(*feed.values()).items()}) for feed in feeds]
    inputs, outputs = data_sets[0]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "case", declare(inputs), declare(outputs), initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return Case(model, data_sets)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softmax(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


# The cases


def avgpool_ceil_mode_divisor(rng: Generator) -> Case:
    """A ceil_mode window may overhang the padding; the overhang never counts in the divisor.

    The reference evaluator differs: it moves part of the overhang to the front. By the
    specification the first window starts at the stated pads, and only they can be counted.
    """
    window = dict(kernel_shape=[3, 4], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1)
    nodes = [
        op("AveragePool", "x", "pads_counted", count_include_pad=1, **window),
        op("AveragePool", "x", "pads_ignored", count_include_pad=0, **window),
    ]

    def pool(x: Array, fill: float) -> Array:
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        y = np.empty((1, 2, 4, 4))
        for i, j in np.ndindex(4, 4):
            y[..., i, j] = np.nanmean(padded[..., 2 * i : 2 * i + 3, 3 * j : 3 * j + 4], (2, 3))
        return y

    def expect(x: Array) -> Tensors:
        return {"pads_counted": pool(x, 0), "pads_ignored": pool(x, np.nan)}

    return build(nodes, [{"x": normal(rng, 1, 2, 6, 9)}], expect, opset=19)


def slice_negative_steps(rng: Generator) -> Case:
    """Bounds at the int64 limits are clamped; a backward slice starts at `start` or is empty."""
    slices = {
        "reversed": (-1, INT64_MIN, -1),
        "backward": (8, 1, -3),
        "backward_clamped": (INT64_MAX, -INT64_MAX, -4),
        "forward_clamped": (1, INT64_MAX, 4),
        "empty": (2, 6, -1),
    }
    nodes = [op("Slice", f"x,{s}_start,{s}_end,axes,{s}_step", s) for s in slices]
    weights = {"axes": i64([-1])}
    for name, bounds in slices.items():
        weights |= {f"{name}_{part}": i64([b]) for part, b in zip(("start", "end", "step"), bounds)}

    def expect(x: Array) -> Tensors:
        return {name: x[:, slice(*bounds)] for name, bounds in slices.items()}

    return build(nodes, [{"x": normal(rng, 3, 11)}], expect, weights=weights)


def resize_fractional_scales(rng: Generator) -> Case:
    """Output sizes round down, coordinates still use the given scales, and edges clamp."""
    scales = f32([1, 1, 1.5, 2.5])
    nodes = [
        op("Resize", "x,,scales", "nearest", mode="nearest", nearest_mode="floor"),
        op("Resize", "x,,scales", "linear", mode="linear"),
    ]

    def expect(x: Array) -> Tensors:
        nearest = linear = x
        for axis in (2, 3):
            size, scale = x.shape[axis], float(scales[axis])
            source = np.clip((np.arange(int(size * scale)) + 0.5) / scale - 0.5, 0, size - 1)
            taps = np.maximum(0, 1 - np.abs(np.arange(size)[:, None] - source))
            nearest = nearest.take(source.astype(int), axis)
            linear = (linear.swapaxes(axis, -1) @ taps).swapaxes(axis, -1)
        return {"nearest": nearest, "linear": linear}

    return build(nodes, [{"x": normal(rng, 1, 2, 5, 7)}], expect, weights={"scales": scales})


def empty_cache(rng: Generator) -> Case:
    """A dynamic length may be zero: Concat skips the tensor, and sums over it give zeros."""
    nodes = [
        op("Concat", "past,step", "present", axis=1),
        op("ReduceSum", "past,axes", "total", keepdims=0),
        op("Transpose", "past", "past_t", perm=[0, 2, 1]),
        op("MatMul", "past_t,past", "gram"),
    ]

    def expect(past: Array, step: Array) -> Tensors:
        present = np.concatenate([past, step], 1)
        return {"present": present, "total": past.sum(1), "gram": past.swapaxes(1, 2) @ past}

    feeds = [{"past": normal(rng, 2, n, 4), "step": normal(rng, 2, 1, 4)} for n in (0, 3, 0)]
    shapes = {"past": (2, "past_length", 4), "present": (2, "present_length", 4)}
    return build(nodes, feeds, expect, weights={"axes": i64([1])}, shapes=shapes)


def softmax_before_opset_13(rng: Generator) -> Case:
    """Up to opset 12 the default axis is 1, and all axes from `axis` on normalise together.

    The reference evaluator differs: it applies the rule of opset 13. The specification of
    opset 11 flattens the input to two dimensions first.
    """
    nodes = [op("Softmax", "x", "default_axis"), op("LogSoftmax", "x", "log_axis_2", axis=2)]

    def expect(x: Array) -> Tensors:
        return {"default_axis": softmax(x, (1, 2, 3)), "log_axis_2": np.log(softmax(x, (2, 3)))}

    return build(nodes, [{"x": normal(rng, 2, 3, 4, 5)}], expect, opset=11)


def layernorm_large_mean(rng: Generator) -> Case:
    """Rows far from zero, one of them constant: in float32, E[x^2] - E[x]^2 is only noise.

    The bias keeps outputs away from zero, so that any stable method is within RTOL.
    """
    scale, bias = f32(rng.uniform(0.5, 1.5, 64)), f32(rng.uniform(8, 9, 64))
    rows = np.round(4 * normal(rng, 4, 64)) / 4 + f32([[0], [3000], [-5000], [0]])
    rows[3] = 3001

    def expect(x: Array) -> Tensors:
        centred = x - x.mean(-1, np.float64, keepdims=True)
        return {"y": centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * scale + bias}

    nodes = [op("LayerNormalization", "x,scale,bias", "y")]
    return build(nodes, [{"x": rows}], expect, weights={"scale": scale, "bias": bias})


def attention_fully_masked_row(rng: Generator) -> Case:
    """One query sees no key. Masked with -inf, its softmax is NaN, which the model zeroes;
    masked by adding the lowest float, the scores are absorbed and its softmax is uniform.
    """
    lowest = f32(np.finfo(np.float32).min)
    nodes = [
        op("Transpose", "k", "k_t", perm=[0, 1, 3, 2]),
        op("MatMul", "q,k_t", "scores"),
        op("Where", "visible,scores,minus_inf", "inf_scores"),
        op("Softmax", "inf_scores", "inf_probs"),
        op("IsNaN", "inf_probs", "undefined"),
        op("Where", "undefined,zero,inf_probs", "safe_probs"),
        op("MatMul", "safe_probs,v", "masked_by_inf"),
        op("Where", "visible,zero,lowest", "penalty"),
        op("Add", "scores,penalty", "low_scores"),
        op("Softmax", "low_scores", "low_probs"),
        op("MatMul", "low_probs,v", "masked_by_lowest"),
    ]

    def expect(q: Array, k: Array, v: Array, visible: Array) -> Tensors:
        probs = softmax(np.where(visible, q @ k.swapaxes(2, 3), lowest))
        sees_a_key = visible.any(-1, keepdims=True)
        return {"masked_by_inf": (probs * sees_a_key) @ v, "masked_by_lowest": probs @ v}

    feed = {name: normal(rng, 1, 2, 5, 8) for name in "qkv"}
    feed["visible"] = np.tri(5, k=-1, dtype=bool)
    weights = {"zero": f32(0), "minus_inf": f32(-np.inf), "lowest": lowest}
    return build(nodes, [feed], expect, weights=weights)


def outputs_without_computation(rng: Generator) -> Case:
    """An output may be an input, an initializer, a view of a constant or a copy of an output."""
    table = normal(rng, 2, 3)
    nodes = [
        op("Constant", "", "literal", value=numpy_helper.from_array(table + 1)),
        op("Flatten", "literal", "flat_literal", axis=0),
        op("Neg", "x", "negated"),
        op("Identity", "negated", "negated_again"),
    ]

    def expect(x: Array) -> Tensors:
        flat = (table + 1).reshape(1, 6)
        return {"x": x, "table": table, "flat_literal": flat, "negated": -x, "negated_again": -x}

    feeds = [{"x": normal(rng, 2, 3)} for _ in range(2)]
    return build(nodes, feeds, expect, weights={"table": table})


def awkward_names(rng: Generator) -> Case:
    """Names are kept as they are, though they collide once sanitised or are not identifiers."""
    gain, quoted = normal(rng, 4), 'größe "%s" */'
    nodes = [
        op("Sub", "in:0,in_0", "/block.1/Sub_output_0"),
        op("Mul", "/block.1/Sub_output_0,dev_0/gain-1", "int"),
        op("Sub", "in.0,0", quoted),
    ]

    def expect(colon: Array, underscore: Array, dot: Array, digit: Array) -> Tensors:
        return {"int": (colon - underscore) * gain, quoted: dot - digit}

    feed = {name: normal(rng, 4) for name in ("in:0", "in_0", "in.0", "0")}
    return build(nodes, [feed], expect, weights={"dev_0/gain-1": gain})


def fusable_chain_with_other_users(rng: Generator) -> Case:
    """In Conv, BatchNorm, SiLU, each intermediate has a second user or is an output."""
    w = normal(rng, 8, 3, 1, 1)
    gamma, beta, mean = normal(rng, 3, 8, 1, 1)
    variance = f32(rng.uniform(0.5, 2, (8, 1, 1)))
    nodes = [
        op("Conv", "x,w", "conv"),
        op("BatchNormalization", "conv,gamma,beta,mean,variance", "norm"),
        op("Sigmoid", "norm", "gate"),
        op("Mul", "norm,gate", "silu"),
        op("Add", "silu,conv", "y"),
    ]

    def expect(x: Array) -> Tensors:
        conv = np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0])
        norm = (conv - mean) / np.sqrt(variance + 1e-5) * gamma + beta
        return {"y": norm * sigmoid(norm) + conv, "gate": sigmoid(norm), "norm": norm}

    statistics = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    weights = {"w": w} | {name: array.ravel() for name, array in statistics.items()}
    return build(nodes, [{"x": normal(rng, 1, 3, 4, 5)}], expect, weights=weights)


def nested_if_captures(rng: Generator) -> Case:
    """Branches read inputs, initializers and results from one and from two scopes out."""
    offset = normal(rng, 3)

    def branch(*nodes: NodeProto) -> GraphProto:
        result = nodes[-1].output[0]
        return helper.make_graph(nodes, f"{result}_branch", [], [value(result, (2, 3))])

    inner = dict(
        then_branch=branch(op("Add", "only_captured,offset", "shifted")),
        else_branch=branch(op("Mul", "negated,x", "product")),
    )
    outer = dict(
        then_branch=branch(op("Neg", "x", "negated"), op("If", "second", "picked", **inner)),
        else_branch=branch(op("Identity", "only_captured", "unchanged")),
    )
    nodes = [op("Tanh", "x", "only_captured"), op("If", "first", "y", **outer)]

    def expect(x: Array, first: Array, second: Array) -> Tensors:
        return {"y": np.where(first, np.where(second, np.tanh(x) + offset, -x * x), np.tanh(x))}

    feeds = [
        {"x": normal(rng, 2, 3), "first": np.array(first), "second": np.array(second)}
        for first, second in [(True, True), (True, False), (False, True)]
    ]
    return build(nodes, feeds, expect, weights={"offset": offset})


def one_dimension_many_names(rng: Generator) -> Case:
    """Different symbolic names do not mean different sizes: here all four are the batch."""
    w = normal(rng, 4, 3)
    nodes = [op("MatMul", "x,w", "hidden"), op("Add", "hidden,skip", "y")]
    feeds = [{"x": normal(rng, n, 4), "skip": normal(rng, n, 3)} for n in (5, 1)]
    shapes = {"x": ("unk__1", 4), "skip": ("unk__2", 3), "y": ("unk__3", 3)}
    case = build(nodes, feeds, lambda x, skip: {"y": x @ w + skip}, weights={"w": w}, shapes=shapes)
    case.model.graph.value_info.append(value("hidden", ("unk__4", 3)))
    return case


def external_data(rng: Generator) -> Case:
    """Weights lie in files beside the model: packed out of order at unaligned offsets, or
    alone in a file with neither offset nor length given.
    """
    w, bias, gain = normal(rng, 4, 3), normal(rng, 3), np.array([3, -2, 5], np.int8)
    nodes = [
        op("MatMul", "x,w", "product"),
        op("Cast", "gain", "float_gain", to=onnx.TensorProto.FLOAT),
        op("Mul", "product,float_gain", "scaled"),
        op("Add", "scaled,bias", "y"),
    ]
    weights = {"w": w, "gain": gain, "bias": bias}
    feed = {"x": normal(rng, 2, 4)}
    case = build(nodes, [feed], lambda x: {"y": x @ w * gain + bias}, weights=weights)
    places: dict[str, dict[str, object]] = {
        "gain": {"location": "packed.bin", "offset": 0, "length": gain.nbytes},
        "w": {"location": "packed.bin", "offset": gain.nbytes, "length": w.nbytes},
        "bias": {"location": "bias.bin"},
    }
    for tensor in case.model.graph.initializer:
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, setting in places[tensor.name].items():
            tensor.external_data.add(key=key, value=str(setting))
    files = {"packed.bin": gain.tobytes() + w.tobytes(), "bias.bin": bias.tobytes()}
    return case._replace(side_files=files)


CASES = [
    avgpool_ceil_mode_divisor,
    slice_negative_steps,
    resize_fractional_scales,
    empty_cache,
    softmax_before_opset_13,
    layernorm_large_mean,
    attention_fully_masked_row,
    outputs_without_computation,
    awkward_names,
    fusable_chain_with_other_users,
    nested_if_captures,
    one_dimension_many_names,
    external_data,
]


# Writing and confirming


def write(case: Case, directory: Path) -> Path:
    """Write the case and return the path of its model."""
    files = {"model.onnx": case.model.SerializeToString(), **case.side_files}
    for n, (inputs, outputs) in enumerate(case.data_sets):
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for k, (name, array) in enumerate(tensors.items()):
                tensor = numpy_helper.from_array(array, name)
                files[f"test_data_set_{n}/{kind}_{k}.pb"] = tensor.SerializeToString()
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory / "model.onnx"


def matches(actual: Array, expected: Array) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind == "f":
        return np.allclose(actual, expected, RTOL, ATOL, equal_nan=True)
    return np.array_equal(actual, expected)


def onnxruntime_session(model: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must be set before the import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def reference_session(model: Path) -> Any:
    return ReferenceEvaluator(onnx.load(model))


def verdict(open_session: Callable[[Path], Any], model: Path, case: Case) -> str:
    try:
        session = open_session(model)
        with np.errstate(invalid="ignore"):
            results = [session.run(None, inputs) for inputs, _ in case.data_sets]
    except Exception as error:  # a gap in one implementation is reported, not fatal
        return f"fails ({type(error).__name__})"
    for actual, (_, expected) in zip(results, case.data_sets):
        if len(actual) != len(expected) or not all(map(matches, actual, expected.values())):
            return "differs"
    return "agrees"


def main(makers: Sequence[Callable[[Generator], Case]]) -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(f"usage: {sys.argv[0]} OUT_DIR")
    for make in makers:
        name = make.__name__
        case = make(np.random.default_rng(list(name.encode())))
        model = write(case, Path(sys.argv[1]) / name)
        onnx.checker.check_model(model, full_check=True)
        runtime = verdict(onnxruntime_session, model, case)
        reference = verdict(reference_session, model, case)
        print(f"{name:34} onnxruntime {runtime}, reference {reference}")
        if "agrees" not in (runtime, reference):
            sys.exit(f"{name}: nothing confirms the expected outputs")


if __name__ == "__main__":
    main(CASES)
