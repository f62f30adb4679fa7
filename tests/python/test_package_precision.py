"""`weights` and `compute`, on the operators that have weights."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import wootz

RANDOM = np.random.default_rng(7)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def model_of(nodes, shape, weights, element=TensorProto.FLOAT):
    inputs = [helper.make_tensor_value_info("x", element, ["batch", *shape])]
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name="y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def layer(operator, shape, weight, rectified=False, **attributes):
    first = helper.make_node("Relu" if rectified else "Identity", ["x"], ["input"])
    nodes = [first, helper.make_node(operator, ["input", "w"], ["y"], **attributes)]
    return model_of(nodes, shape, {"w": normal(*weight)}), normal(3, *shape)


def branches():
    """The same weight in both blocks of an If."""

    def block(name, *after):
        nodes = [helper.make_node("MatMul", ["x", "w"], [f"{name}.product"])]
        nodes.append(helper.make_node(*after, [f"{name}.product"], [name]))
        return helper.make_graph(nodes, name, [], [onnx.ValueInfoProto(name=name)])

    nodes = [
        helper.make_node("ReduceMax", ["x"], ["peak"], keepdims=0),
        helper.make_node("Cast", ["peak"], ["test"], to=TensorProto.BOOL),
        helper.make_node("If", ["test"], ["y"], then_branch=block("yes", "Neg"), else_branch=block("no", "Abs")),
    ]
    return model_of(nodes, [128], {"w": normal(128, 96)}), normal(3, 128)


def tied():
    nodes = [
        helper.make_node("Gather", ["w", "x"], ["rows"]),
        helper.make_node("Transpose", ["w"], ["columns"]),
        helper.make_node("MatMul", ["rows", "columns"], ["y"]),
    ]
    return model_of(nodes, [5], {"w": normal(300, 64)}, TensorProto.INT64), RANDOM.integers(0, 300, (3, 5))


LAYERS = {
    "matmul": layer("MatMul", [7, 200], [200, 72]),
    "gemm": layer("Gemm", [128], [100, 128], transB=1),
    "convolution": layer("Conv", [32, 9, 9], [48, 32, 3, 3], rectified=True, pads=[1] * 4),
    "groups": layer("Conv", [64, 9, 9], [32, 32, 3, 3], group=2, strides=[2, 2], pads=[1] * 4),
    "padded pointwise": layer("Conv", [96, 4, 4], [96, 96, 1, 1], pads=[1] * 4),
    "pointwise": layer("Conv", [96, 4, 4], [96, 96, 1, 1], strides=[2, 2]),
    "transposed convolution": layer("ConvTranspose", [64, 10], [64, 32, 4], strides=[2]),
    "branches": branches(),
    "tied": tied(),
}
# Each with the most RMS error that it should leave, and the most bytes for each byte of the f32 weights.
CHOICES = {
    "f16": ({"weights": "f16"}, 5e-4, 0.6),
    "bf16": ({"weights": "bf16"}, 4e-3, 0.6),
    "int8": ({"weights": "int8"}, 0.015, 0.35),
    "int4": ({"weights": "int4"}, 0.12, 0.2),
    "byte products": ({"compute": "int8"}, 0.02, None),
}


def weight_bytes(model):
    return sum(weight.nbytes for weight in model.weights.values())


@pytest.mark.parametrize("name", LAYERS)
def test_rounding_costs_what_it_should(name):
    model, x = LAYERS[name]
    exact = wootz.compile(model, strict_math=True)  # No transform enlarges its weights.
    wanted = exact.run({"x": x})["y"]
    for label, (options, limit, size) in CHOICES.items():
        compiled = wootz.compile(model, **options)
        found = compiled.run({"x": x})["y"]
        assert limit / 10 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < limit, label
        assert size is None or weight_bytes(compiled) < size * weight_bytes(exact), label


@pytest.mark.parametrize("name", ["matmul", "convolution", "groups", "transposed convolution"])
def test_samples_do_not_affect_each_other_in_bytes(name):
    model, x = LAYERS[name]
    compiled = wootz.compile(model, compute="int8")
    disturbed = np.stack([x[0] * 1e6, x[1], np.full_like(x[2], np.nan)])
    np.testing.assert_array_equal(compiled.run({"x": disturbed})["y"][1], compiled.run({"x": x})["y"][1])


def test_bf16_arithmetic_is_no_coarser_than_bf16():
    model, x = LAYERS["matmul"]
    found, wanted = (wootz.compile(model, compute=compute).run({"x": x})["y"] for compute in ("bf16", None))
    assert np.linalg.norm(found - wanted) < 4e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("option", ["weights", "compute"])
def test_an_unknown_type_is_refused(option):
    with pytest.raises(ValueError, match=f"{option}: expected None or one of .*'int8'.* but got 'int3'"):
        wootz.compile(LAYERS["gemm"][0], **{option: "int3"})
