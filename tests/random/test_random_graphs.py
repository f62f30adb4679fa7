"""A few seeds pass, and the tester notices each kind of fault that is planted."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from random_graphs.case import Case, all_nodes, with_outputs
from random_graphs.engines import Wootz
from random_graphs.generate import generate
from random_graphs.judge import judge
from random_graphs.shrink import shrink

CHAIN = """
    g (float[n, 5] x) => (float[n, 5] y) <float[n, 5] a, float[n, 5] b, float[n, 5] c, float[n, 5] d> {
        a = Sin(x)
        b = Add(a, x)
        c = LeakyRelu <alpha = 0.1> (b)
        d = Mul(c, a)
        y = Tanh(d)
    }"""


def case_of(text, **inputs):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + text)
    inputs = inputs or {"x": np.random.default_rng(0).standard_normal((7, 5), np.float32)}
    return Case(with_outputs(model, ["y"]), [inputs], "native", ["fenced"], [2, 3])


def start(kind=Wootz):
    return contextlib.closing(kind(os.environ["WOOTZ_CHECKING"]))


def with_wrong_slope(model):
    """A fault of one part in ten thousand."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in all_nodes(model.graph):
        if node.op_type == "LeakyRelu":
            node.attribute[0].f *= 1.0001
    return model


class WrongKernel(Wootz):
    def load(self, model):
        self.model = model
        super().load(model)

    def compile(self, target, flags):
        super().load(with_wrong_slope(self.model))
        kinds = super().compile(target, flags)
        super().load(self.model)
        return kinds


class WrongImport(Wootz):
    def load(self, model):
        super().load(with_wrong_slope(model))


class SwayedByThreads(Wootz):
    def run(self, inputs, threads, memory):
        return [np.nextafter(y, 9) if threads == 3 else y for y in super().run(inputs, threads, memory)]


class SwayedByNeighbours(Wootz):
    """Its error is within any tolerance, until a neighbour is huge or NaN."""

    def run(self, inputs, threads, memory):
        return [
            y + np.roll(inputs["x"], 1, 0)[: len(y)] * np.float32(1e-7) for y in super().run(inputs, threads, memory)
        ]


class Killed(Wootz):
    def run(self, inputs, threads, memory):
        self.process.kill()
        return super().run(inputs, threads, memory)


def test_the_first_seeds_pass(tmp_path):
    command = [sys.executable, "-m", "random_graphs", "0..60", "--save", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0 and "60 graphs" in done.stdout and "wootz refused 0" in done.stdout, done.stderr


def test_a_seed_always_gives_the_same_case():
    first, second = (generate(5, ["native"]) for _ in range(2))
    assert first.model == second.model != generate(6, ["native"]).model
    np.testing.assert_equal(first.runs, second.runs)


@pytest.mark.parametrize(
    ("engine", "kind"),
    [
        (Wootz, None),
        (WrongKernel, "differs from the interpreter"),
        (WrongImport, "differs from onnxruntime"),
        (SwayedByThreads, "different bits in another run"),
        (SwayedByNeighbours, "one sample changes another"),
        (Killed, "a crash in run"),
    ],
)
def test_a_planted_fault_is_found(engine, kind):
    with start(engine) as wootz:
        finding = judge(wootz, case_of(CHAIN)).finding
    assert (finding and finding.kind) == kind


def test_a_finding_shrinks_to_its_node_and_is_saved(tmp_path):
    with start(WrongKernel) as wootz:
        case, finding = shrink(wootz, case_of(CHAIN), judge(wootz, case_of(CHAIN)).finding)
        case.save(tmp_path)
        assert [node.op_type for node in Case.load(tmp_path).model.graph.node] == ["LeakyRelu"]
        assert judge(wootz, Case.load(tmp_path)).finding.kind == finding.kind


def test_only_an_element_on_the_edge_of_a_jump_is_excused():
    class OffByOne(Wootz):
        def run(self, inputs, threads, memory):
            return [y - np.float32(np.arange(2) == self.element) for y in super().run(inputs, threads, memory)]

    case = case_of("g (float[2] x) => (float[2] y) <float[2] r> { r = Sqrt(x) y = Floor(r) }", x=np.float32([9, 9.001]))
    with start(OffByOne) as wootz:
        for wootz.element, is_excused in enumerate([True, False]):
            assert (judge(wootz, case).finding is None) == is_excused
