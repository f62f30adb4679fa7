"""Shows how compile time and memory grow with the number of nodes, for several kinds of graph.

Growth is the cost of a node in the largest model over that in the smallest, so 1 is linear. Time is processor time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

WOOTZ = os.environ.get("WOOTZ", "target/release/wootz")
WIDTH = 16
# A child's peak of memory starts at its parent's size, so a small process has to start the compiler.
MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"""


class Graph:
    """A graph under construction. Every value has a name of its own."""

    def __init__(self, prefix: str = "v") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.weights: list[TensorProto] = []
        self.node_count = 0
        self.random = np.random.default_rng(0)

    def fresh(self) -> str:
        return f"{self.prefix}{len(self.nodes) + len(self.inputs) + len(self.weights)}"

    def input(self, *shape: int | str, element: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(self.fresh(), element, shape))
        return self.inputs[-1].name

    def constant(self, values: ArrayLike) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), self.fresh()))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32))

    def add(self, operator: str, *inputs: str, **attributes: int | Sequence[int] | onnx.GraphProto) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [self.fresh()]))
        self.nodes[-1].attribute.extend(helper.make_attribute(*attribute) for attribute in attributes.items())
        self.node_count += 1 + sum(len(attribute.g.node) for attribute in self.nodes[-1].attribute)
        return self.nodes[-1].output[0]

    def inner(self) -> "Graph":
        return Graph(f"{self.fresh()}_")

    def giving(self, *outputs: str) -> onnx.GraphProto:
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, declared, self.weights)


def layers(shape: Sequence[int | str], layer: Callable[[Graph, str], str]) -> Callable[[int], onnx.GraphProto]:
    def build(count: int) -> onnx.GraphProto:
        g = Graph()
        x = g.input(*shape)
        while g.node_count < count:
            x = layer(g, x)
        return g.giving(x)

    return build


def elementwise(g: Graph, x: str) -> str:
    return g.add("Relu", g.add("Add", x, g.weight(WIDTH)))


def dense(g: Graph, x: str) -> str:
    hidden = g.add("Relu", g.add("Add", g.add("MatMul", x, g.weight(WIDTH, WIDTH)), g.weight(WIDTH)))
    return g.add("LayerNormalization", g.add("Add", x, hidden), g.weight(WIDTH))


def convolution(g: Graph, x: str) -> str:
    return g.add("Relu", g.add("Conv", x, g.weight(WIDTH, WIDTH, 3, 3), pads=[1] * 4))


def attention(g: Graph, x: str) -> str:
    """With the arithmetic on shapes that exporters write for dynamic axes."""
    shape = g.add("Shape", x)
    outer = g.add("Gather", shape, g.constant([0, 1]))
    heads = g.add("Reshape", x, g.add("Concat", outer, g.constant([2, WIDTH // 2]), axis=0))
    queries, keys = (g.add("Transpose", heads, perm=perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1]))
    mixed = g.add("MatMul", g.add("Softmax", g.add("MatMul", queries, keys)), queries)
    return dense(g, g.add("Reshape", g.add("Transpose", mixed, perm=[0, 2, 1, 3]), shape))


def distinct(g: Graph, x: str) -> str:
    """No two layers can share a kernel."""
    for _ in range(6):
        x = g.add("Relu", g.add("Add", g.add("Mul", x, g.weight()), g.weight()))
    return g.add("Sub", x, g.add("ReduceMax", x, axes=[1]))


def shuffle(g: Graph, x: str) -> str:
    return g.add("Reshape", g.add("Transpose", x), g.constant([6, 35]))


def lookup(g: Graph, x: str) -> str:
    indices = g.add("ArgMax", x, axis=1, keepdims=0)
    return g.add("Add", g.add("Relu", x), g.add("Gather", g.weight(WIDTH, WIDTH), indices))


def branch(g: Graph, x: str) -> str:
    test = g.add("Less", g.add("ReduceMax", x), g.weight())
    first, second = g.inner(), g.inner()
    sides = first.giving(first.add("Neg", x)), second.giving(second.add("Abs", x))
    return g.add("If", test, then_branch=sides[0], else_branch=sides[1])


def loop(g: Graph, x: str) -> str:
    body = g.inner()
    _, again, state = body.input(element=TensorProto.INT64), body.input(element=TensorProto.BOOL), body.input()
    return g.add("Loop", g.constant(3), "", x, body=body.giving(again, dense(body, state)))


def fan(count: int) -> onnx.GraphProto:
    g = Graph()
    x = g.input("n", WIDTH)
    parts = [g.add("Relu", g.add("MatMul", x, g.weight(WIDTH, WIDTH))) for _ in range(count // 2)]
    return g.giving(g.add("Concat", *parts, axis=0))


def lengths(count: int) -> onnx.GraphProto:
    """Joins inputs that each have a dynamic length of their own."""
    g = Graph()
    parts = [g.add("Relu", g.add("Neg", g.input(f"n{number}"))) for number in range(count // 2)]
    return g.giving(g.add("Concat", *parts, axis=0))


def outputs(count: int) -> onnx.GraphProto:
    g = Graph()
    x = g.input("n", WIDTH)
    return g.giving(*(elementwise(g, x) for _ in range(count // 2)))


FAMILIES = {
    "elementwise": layers(["n", WIDTH], elementwise),
    "dense": layers([8, WIDTH], dense),
    "convolution": layers([1, WIDTH, 8, 8], convolution),
    "attention": layers(["batch", "length", WIDTH], attention),
    "distinct": layers(["n", WIDTH], distinct),
    "shuffle": layers([6, 35], shuffle),
    "lookup": layers(["n", WIDTH], lookup),
    "branch": layers(["n", WIDTH], branch),
    "loop": layers(["n", WIDTH], loop),
    "fan": fan,
    "lengths": lengths,
    "outputs": outputs,
}


def cost(graph: onnx.GraphProto, options: list[str]) -> tuple[float, float]:
    """The seconds and the megabytes that compiling takes."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
        command = [sys.executable, "-S", "-c", MEASURE, WOOTZ, "compile", str(model), "-o", f"{model}.so", *options]
        status, seconds, kilobytes = subprocess.check_output(command).split()
    if int(status):
        sys.exit("the compiler failed")
    return float(seconds), int(kilobytes) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=FAMILIES, help="these kinds of graph")
    parser.add_argument("--nodes", nargs=2, type=int, default=[2000, 20000], help="the two sizes")
    parser.add_argument("--options", default="", help="more options for `wootz compile`")
    arguments = parser.parse_args()
    few, many = arguments.nodes
    print(f"{'':12} {f'{few} nodes':>18} {f'{many} nodes':>18}   growth of time, memory")
    for name in arguments.only:
        small, large = (cost(FAMILIES[name](count), arguments.options.split()) for count in (few, many))
        costs = " ".join(f"{seconds:7.2f} s {megabytes:5.0f} MB" for seconds, megabytes in (small, large))
        growth = ", ".join(f"{after / before * few / many:.2f}" for before, after in zip(small, large, strict=True))
        print(f"{name:12} {costs}   {growth}", flush=True)


if __name__ == "__main__":
    main()
