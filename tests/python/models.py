"""Small models with seeded weights, each shaped like a family of real ones."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

DIGITS = Path(__file__).parents[2] / "examples/digits"
VOCABULARY, POSITIONS = 50, 40


class Net:
    """Collects a graph: `net.Relu(x)` adds a node, and any operand that is not a name becomes a weight."""

    def __init__(self):
        self.inputs, self.nodes, self.weights = [], [], []
        self.rng = np.random.default_rng(0)

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def random(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.float32(operand) if isinstance(operand, float) else operand
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add(*operands, output=None, **attributes):
            name = f"{op_type.lower()}{len(self.nodes)}"
            operands = [self.name_of(operand) for operand in operands]
            self.nodes.append(helper.make_node(op_type, operands, [output or name], name, **attributes))
            return output or name

        return add

    def finish(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def sum_and_product():
    net = Net()
    left, right = net.input("left", ["batch", 5]), net.input("right", ["batch", 5])
    return net.finish(net.Add(left, right, output="sum"), net.Mul(left, right, output="product"))


def attention_step():
    """Four queries of one token attend to a cache with two heads, which serves as both keys and values."""
    net = Net()
    past, new = net.input("past", [1, 2, "length", 8]), net.input("new", [1, 2, "added", 8])
    present = net.Concat(past, new, axis=2, output="present")
    scores = net.MatMul(net.input("queries", [1, 2, 2, 8]), net.Transpose(present, perm=[0, 1, 3, 2]))
    return net.finish(net.MatMul(net.Softmax(scores), present, output="y"), present)


def identity(dtype, shape):
    net = Net()
    return net.finish(net.Identity(net.input("x", shape, dtype), output="y"))


def cnn():
    """A residual network whose channel counts fill no vector evenly."""
    net = Net()

    def conv(x, inputs, outputs, size, stride=1, group=1):
        weight = net.random(outputs, inputs // group, size, size, scale=(group / inputs) ** 0.5 / size)
        return net.Conv(x, weight, net.random(outputs), strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    x = net.Relu(conv(net.input("image", ["batch", 3, "height", "width"]), 3, 20, 7, stride=2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(x, conv(net.Relu(conv(x, 20, 20, 3)), 20, 20, 3)))
    branch = conv(net.Relu(conv(x, 20, 36, 3, stride=2)), 36, 36, 3, group=36)
    features = net.Relu(net.Add(branch, conv(x, 20, 36, 1, stride=2)), output="features")
    pooled = net.Flatten(net.GlobalAveragePool(features))
    return net.finish(net.Gemm(pooled, net.random(11, 36), net.random(11), transB=1, output="logits"), features)


def transformer():
    """A BERT encoder as exporters write it, with its shape arithmetic, normalisation and GELU spelled out."""
    net, heads, head = Net(), 3, 8
    width = heads * head

    def linear(x, inputs, outputs):
        return net.Add(net.MatMul(x, net.random(inputs, outputs, scale=inputs**-0.5)), net.random(outputs))

    def normalise(x):
        centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
        deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), axes=[-1]), 1e-5))
        return net.Add(net.Mul(net.Div(centred, deviation), net.random(width)), net.random(width))

    def split_heads(x, order):
        return net.Transpose(net.Reshape(x, net.Concat(sizes, [heads, head], axis=0)), perm=order)

    ids, mask = (net.input(name, ["batch", "sequence"], np.int64) for name in ("input_ids", "attention_mask"))
    sizes = net.Shape(ids)
    positions = net.Slice(net.random(POSITIONS, width), [0], net.Unsqueeze(net.Gather(sizes, 1), [0]), [0])
    x = normalise(net.Add(net.Gather(net.random(VOCABULARY, width), ids), positions))
    bias = net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.FLOAT)), -1e9)
    for _ in range(2):
        query, key, value = (split_heads(linear(x, width, width), [0, 2, *o]) for o in ([1, 3], [3, 1], [1, 3]))
        shares = net.Softmax(net.Add(net.Div(net.MatMul(query, key), head**0.5), bias), axis=-1)
        mixed = net.Transpose(net.MatMul(shares, value), perm=[0, 2, 1, 3])
        x = normalise(net.Add(x, linear(net.Reshape(mixed, net.Concat(sizes, [width], axis=0)), width, width)))
        hidden = linear(x, width, 52)
        hidden = net.Mul(net.Mul(hidden, net.Add(net.Erf(net.Div(hidden, 2**0.5)), 1.0)), 0.5)
        x = normalise(net.Add(x, linear(hidden, 52, width)))
    return net.finish(net.Identity(x, output="hidden_state"))


def sifting():
    """Gives the elements of `x` that are not zero as `kept`, and as `history`, a row `kept + i + 1` for each trip i."""
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        sifting (float[n] x, int64 trips) => (float[k] kept, float[t, k] history) <float one = {1}, int64[1] first = {0}> {
            places = NonZero(x)
            row = Squeeze(places, first)
            kept = Gather(x, row)
            last, history = Loop(trips, "", kept) <body = add (int64 i, bool going, float[k] sum) => (going, next, copy) {
                next = Add(sum, one)
                copy = Identity(next)
            }>
        }""")


def mirror():
    """What tests/c/guest/guest.h describes."""
    net = Net()
    y = net.MatMul(net.input("x", ["rows", 64]), np.eye(64, dtype=np.float32)[::-1], output="y")
    flat = net.Reshape(y, [-1])
    return net.finish(y, net.ReduceSum(net.Gather(flat, net.NonZero(flat)), keepdims=0, output="total"))
