"""Makes a failing case smaller, one step at a time, for as long as it fails in the same way."""

import contextlib
import dataclasses
from collections.abc import Iterator

import onnx
from onnx import helper

from .case import Case, element_types, feed, names_read, possible_outputs, with_outputs
from .engines import Crashed, Refused, Wootz
from .judge import Finding, inner_values, judge

MOST_ATTEMPTS = 150


def shrink(wootz: Wootz, case: Case, finding: Finding) -> tuple[Case, Finding]:
    candidates = smaller(wootz, case)
    for _ in range(MOST_ATTEMPTS):
        if not (candidate := next(candidates, None)):
            break
        found = judge(wootz, candidate, with_onnxruntime=finding.kind.startswith("differs")).finding
        if found and found.kind == finding.kind:
            case, finding, candidates = candidate, found, smaller(wootz, candidate)
    return case, finding


def smaller(wootz: Wootz, case: Case) -> Iterator[Case]:
    """Cases with fewer runs, nodes or dynamic sizes."""
    graph = case.model.graph
    if len(case.runs) > 1:
        yield from (dataclasses.replace(case, runs=[inputs]) for inputs in case.runs)
    for name in possible_outputs(graph):
        candidate = edited(case, with_outputs(case.model, [name]))
        if len(candidate.model.graph.node) < len(graph.node) or len(graph.output) > 1:
            yield candidate
    for dropped in graph.output if len(graph.output) > 2 else []:
        yield edited(case, with_outputs(case.model, [it.name for it in graph.output if it.name != dropped.name]))
    if len(case.runs) == 1:
        if (pinned := with_fixed_sizes(case)).model != case.model:
            yield pinned
        with contextlib.suppress(Refused, Crashed):
            yield from with_a_node_replaced(wootz, case)


def edited(case: Case, model: onnx.ModelProto) -> Case:
    return dataclasses.replace(case, model=model, runs=[feed(model, inputs) for inputs in case.runs])


def copy(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_fixed_sizes(case: Case) -> Case:
    model = copy(case.model)
    for it in model.graph.input:
        for dim, size in zip(it.type.tensor_type.shape.dim, case.runs[0][it.name].shape):
            dim.dim_value = size
    return edited(case, model)


def with_a_node_replaced(wootz: Wootz, case: Case) -> Iterator[Case]:
    """Cases in which inputs, of fixed sizes or of any, give what a node gave."""
    [inputs], graph, types = case.runs, case.model.graph, element_types(case.model.graph)
    values, outputs = inner_values(wootz, case.model, inputs), [it.name for it in graph.output]
    for position in reversed(range(len(graph.node))):
        names = list(graph.node[position].output)
        if not set(names) <= set(values) - set(outputs):
            continue
        is_constant = not names_read(graph.node[position]) - {"", *(it.name for it in graph.initializer)}
        for is_fixed in (True, False)[: 1 if is_constant else 2]:
            model = copy(case.model)
            del model.graph.node[position]
            for name in names:
                shape = [size if is_fixed or size == 1 else f"size{size}" for size in values[name].shape]
                model.graph.input.append(helper.make_tensor_value_info(name, types[name], shape))
            yield edited(dataclasses.replace(case, runs=[values]), with_outputs(model, outputs))
