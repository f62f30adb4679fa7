"""Makes the case of a seed. The model and its inputs depend on the seed alone."""

from collections.abc import Sequence

from onnx import ModelProto, helper

from .builder import Builder, Value
from .case import Case, all_nodes, feed, names_read, with_outputs
from .data import ANY
from .networks import NETWORKS
from .recipes import RECIPES
from .sizes import RUNS, Size, Unfit

NETWORK_SHARE = 0.12


def generate(seed: int, targets: Sequence[str]) -> Case:
    b = Builder(seed)
    is_network, is_strict = b.chance(NETWORK_SHARE), b.chance(0.3)
    b.is_wild, b.recipes = is_strict and b.chance(0.3 if is_network else 0.8), RECIPES
    results: list[Value] = []
    while not results:
        results = network(b) if is_network else mixture(b)

    # An output is what nothing reads, and now and then something else too, such as a network's cache.
    read = {name for node in b.nodes for name in names_read(node)}
    outputs = [it for it in results if it.name not in read or it is results[-1] or b.chance(0.1) or is_network]
    model = model_of(b, list({it.name: it for it in outputs}.values()))

    is_dynamic = any(not dim.HasField("dim_value") for it in model.graph.input for dim in it.type.tensor_type.shape.dim)
    runs = [feed(model, inputs) for inputs in b.runs[: (RUNS if is_dynamic else 2) - is_network]]
    # The checking mode changes addresses, so some cases go without it, as users' libraries do.
    flags = ["strict"] * is_strict + ["small"] * b.chance(0.05) + ["fenced"] * b.chance(0.9)
    return Case(model, runs, targets[seed % len(targets)], flags, [b.one_of(2, 2, 3), b.one_of(3, 4, 5, 7)])


def model_of(b: Builder, outputs: list[Value]) -> ModelProto:
    graph = b.graph(b.inputs, outputs)
    graph.initializer.extend(b.initializers)
    opsets = [helper.make_opsetid("", b.opset)]
    if any(node.domain for node in all_nodes(graph)):
        opsets.append(helper.make_opsetid("com.microsoft", 1))
    return with_outputs(helper.make_model(graph, opset_imports=opsets, ir_version=11), [it.name for it in graph.output])


def mixture(b: Builder) -> list[Value]:
    b.is_exotic, b.has_empty_axes = b.chance(0.08), b.chance(0.2)
    choices = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 37) + (0, 0, 0) * b.has_empty_axes
    b.symbols = [Size(tuple(b.one_of(*choices) for _ in range(RUNS)), True) for _ in range(b.one_of(0, 1, 1, 2, 2))]
    b.input(b.dtype(ANY), b.shape(b.one_of(1, 2, 2, 3, 3, 4, 4, 4, 5)))
    return b.grow(b.one_of(2, 3, 3, 4, 4, 5, 6, 9))


def network(b: Builder) -> list[Value]:
    [make] = b.rng.choices(list(NETWORKS), list(NETWORKS.values()))
    b.most_elements, b.pool, b.opset = 200_000, [], max(b.opset, 13)
    try:
        results = make(b)
    except Unfit:
        return []
    return results if isinstance(results, list) else [results]
