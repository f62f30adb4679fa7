"""A model with its inputs and the way to compile it, and edits of models that the other modules share."""

import dataclasses
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx

from .data import ANY

Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Case:
    # Its `value_info` gives the element type of every tensor.
    model: onnx.ModelProto
    runs: list[Tensors]
    target: str
    # Some of `strict`, `small` and `fenced`.
    flags: list[str]
    threads: list[int]

    def save(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "model.txt").write_text(onnx.printer.to_text(self.model))
        onnx.save(self.model, folder / "model.onnx")
        for number, inputs in enumerate(self.runs):
            for name, array in inputs.items():
                onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"run{number}-{name}.pb")
        settings = {"runs": len(self.runs), "target": self.target, "flags": self.flags, "threads": self.threads}
        (folder / "case.json").write_text(json.dumps(settings))

    @staticmethod
    def load(folder: Path) -> "Case":
        model, settings = onnx.load(folder / "model.onnx"), json.loads((folder / "case.json").read_text())

        def read(number: int, name: str) -> np.ndarray:
            return onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"run{number}-{name}.pb"))

        runs = [{it.name: read(number, it.name) for it in model.graph.input} for number in range(settings.pop("runs"))]
        return Case(model, runs, **settings)


def blocks(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for block in blocks(node):
            yield from all_graphs(block)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for inner in all_graphs(graph) for node in inner.node)


def names_read(node: onnx.NodeProto) -> set[str]:
    return {*node.input, *(name for block in blocks(node) for inner in all_nodes(block) for name in inner.input)}


def element_types(graph: onnx.GraphProto) -> dict[str, int]:
    types: dict[str, int] = {}
    for inner in all_graphs(graph):
        types |= {it.name: it.type.tensor_type.elem_type for it in (*inner.input, *inner.value_info, *inner.output)}
        types |= {it.name: it.data_type for it in inner.initializer}
    return types


def possible_outputs(graph: onnx.GraphProto) -> list[str]:
    """The results of its own nodes that have a type which the tester can pass."""
    types = {name: onnx.helper.tensor_dtype_to_np_dtype(element) for name, element in element_types(graph).items()}
    return [name for node in graph.node for name in node.output if name in types and types[name] in ANY]


def needed(nodes: Iterable[onnx.NodeProto], results: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `results` depend on, and the names of all the tensors involved."""
    kept, names = [], set(results)
    for node in reversed(list(nodes)):
        if names.intersection(node.output) - {""}:
            kept.append(node)
            names |= names_read(node) | set(node.output)
    return kept[::-1], names


def with_outputs(model: onnx.ModelProto, outputs: Iterable[str]) -> onnx.ModelProto:
    """A model that computes `outputs` and nothing else."""
    graph, outputs, types = model.graph, list(outputs), element_types(model.graph)
    nodes, names = needed(graph.node, outputs)
    pruned = onnx.helper.make_graph(
        nodes,
        graph.name,
        [it for it in graph.input if it.name in names],
        [onnx.helper.make_tensor_value_info(name, types[name], None) for name in outputs],
        [it for it in graph.initializer if it.name in names],
        value_info=[it for it in graph.value_info if it.name in names],
    )
    return onnx.helper.make_model(pruned, opset_imports=model.opset_import, ir_version=model.ir_version)


def feed(model: onnx.ModelProto, tensors: Tensors) -> Tensors:
    return {it.name: tensors[it.name] for it in model.graph.input}
