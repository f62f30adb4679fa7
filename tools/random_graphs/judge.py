"""Compiles one case, and tests all that must hold of it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx

from .case import Case, Tensors, possible_outputs, with_outputs
from .data import BYTES, FLOATS, random_tensor
from .departures import departures
from .engines import Crashed, Refused, Runner, Wootz, onnxruntime_runner
from .noise import with_noise
from .tolerance import Noise, Tolerance, differing


class Finding(Exception):
    """A fault of wootz's. Shrinking keeps its `kind`."""

    def __init__(self, kind: str, detail: object) -> None:
        super().__init__(kind, str(detail))
        self.kind = kind

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass
class Verdict:
    finding: Finding | None = None
    # Why wootz declined the graph, or one of its runs.
    refusal: str | None = None
    # Why onnxruntime could not judge the graph, or a part of it.
    abstention: str | None = None
    kernels: list[str] = field(default_factory=list)
    has_independent_samples: bool = False


def judge(wootz: Wootz, case: Case, with_onnxruntime: bool = True) -> Verdict:
    trial = _Trial(wootz, case)
    try:
        with np.errstate(all="ignore"):
            trial.hold(with_onnxruntime)
    except Finding as finding:
        trial.verdict.finding = finding
    except Crashed as crash:
        trial.verdict.finding = Finding(f"a crash in {str(crash).split()[0]}", crash)
    return trial.verdict


def inner_values(wootz: Wootz, model: onnx.ModelProto, inputs: Tensors) -> Tensors:
    """The interpreter's value of each tensor of the main graph."""
    names = possible_outputs(model.graph)
    wootz.load(with_outputs(model, names))
    constants = {it.name: onnx.numpy_helper.to_array(it) for it in model.graph.initializer}
    return constants | inputs | dict(zip(names, wootz.interpret(inputs)))


def cause(refusal: object) -> str:
    """A message without the names and sizes of one graph."""
    text = re.sub(r'"[^"]*"|\'[^\']*\'|\[[^\]]*\]|\{[^}]*\}|\S+\.(cc|h):\d+', "_", " ".join(str(refusal).split()))
    return re.sub(r"(?<![a-zA-Z])-?\d+|\b[xtcn][\d_]+(dim\d)?\b", "N", text)[:200]


class _Trial:
    def __init__(self, wootz: Wootz, case: Case) -> None:
        self.wootz, self.case, self.verdict = wootz, case, Verdict()
        self.names = [output.name for output in case.model.graph.output]

    def hold(self, with_onnxruntime: bool) -> None:
        wootz, case = self.wootz, self.case
        try:
            wootz.load(case.model)
        except Refused as refusal:
            if "internal error" in str(refusal):
                raise Finding("an internal error", refusal) from None
            self.verdict.refusal = cause(refusal)
            return
        try:
            self.verdict.kernels = wootz.compile(case.target, case.flags)
        except Refused as refusal:
            raise Finding("no code for a graph that was imported", refusal) from None
        results = [(inputs, outputs) for inputs in case.runs if (outputs := self.run_in_every_way(inputs))]
        for inputs, (compiled, interpreted) in results:
            self.change_other_samples(inputs, compiled, interpreted)

        rival = self.attempt_onnxruntime() if with_onnxruntime else None
        noise = Noise(wootz, case.model, "winograd" in self.verdict.kernels)
        for inputs, (compiled, interpreted) in results:
            self.compare(inputs, compiled, interpreted, rival, noise)

    def run_in_every_way(self, inputs: Tensors) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """The compiled and the interpreted outputs, unless both engines refuse."""
        ways = [(1, "after"), *zip(self.case.threads, ["before", "planned"])]
        outcomes: list[list[np.ndarray] | Refused] = []
        for way in [None, *ways]:
            try:
                outcomes.append(self.wootz.run(inputs, *way) if way else self.wootz.interpret(inputs))
            except Refused as refusal:
                outcomes.append(refusal)
        refusals = [it for it in outcomes if isinstance(it, Refused)]
        if len(refusals) == len(outcomes) and not any("cannot compute" in str(it) for it in refusals):
            self.verdict.refusal = f"when run: {cause(refusals[0])}"
            return None
        if refusals:
            raise Finding("a failed run", [str(it) if isinstance(it, Refused) else "ran" for it in outcomes])
        interpreted, first, *others = (it for it in outcomes if isinstance(it, list))
        for way, other in zip(ways[1:], others):
            for name, a, b in zip(self.names, first, other):
                if self.bits(a) != self.bits(b):
                    raise Finding("different bits in another run", f"{name}, with threads and memory {way}")
        return first, interpreted

    def bits(self, tensor: np.ndarray) -> tuple[tuple[int, ...], bytes]:
        """Only strict math promises which NaN a result is."""
        if tensor.dtype in FLOATS and "strict" not in self.case.flags:
            tensor = np.where(tensor == tensor, tensor, tensor.dtype.type(np.nan))
        return tensor.shape, tensor.tobytes()

    def change_other_samples(self, inputs: Tensors, compiled: list[np.ndarray], interpreted: list[np.ndarray]) -> None:
        """If the interpreter's result for a sample does not change with the others, no bit of the compiled one may."""
        samples = next((len(it) for it in inputs.values() if it.ndim), 0)
        watched = [number for number, it in enumerate(compiled) if it.shape[:1] == (samples,) and it.size]
        if samples < 2 or not watched:
            return
        rng = np.random.default_rng(sum(it.size for it in inputs.values()))
        kept, changed = rng.integers(samples), dict(inputs)
        for name, old in inputs.items():
            # Wider integers may be indices, which must stay valid.
            if old.shape[:1] == (samples,) and old.dtype in FLOATS + BYTES:
                changed[name] = random_tensor(rng, old.dtype, old.shape, is_wild=True)
                if old.dtype in FLOATS:
                    changed[name] = changed[name] * old.dtype.type(rng.choice([1, 1e3, 1e-3, np.nan]))
                changed[name][kept] = old[kept]

        def is_kept(old: np.ndarray, new: np.ndarray) -> bool:
            return old.shape == new.shape and not differing(old[kept], new[kept]).any()

        try:
            again = self.wootz.run(changed, self.case.threads[0], "planned")
            moved = [number for number in watched if not is_kept(compiled[number], again[number])]
            oracle = self.wootz.interpret(changed) if moved else []
        except Refused:
            return
        self.verdict.has_independent_samples |= len(moved) < len(watched)
        for number in moved:
            # A model may mix samples in a way that cancels but for rounding, which noise brings out.
            pairs = itertools.chain([(interpreted, oracle)], self.interpret_with_noise(inputs, changed))
            if all(is_kept(old[number], new[number]) for old, new in pairs):
                raise Finding("one sample changes another", f"{self.names[number]}[{kept}]")

    def interpret_with_noise(
        self, first: Tensors, second: Tensors
    ) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
        """The outputs for two sets of inputs, with the same noise in both."""
        for seed in range(4):
            self.wootz.load(with_noise(self.case.model, seed, shares={}))
            pair = self.wootz.interpret(first), self.wootz.interpret(second)
            self.wootz.load(self.case.model)
            yield pair

    def attempt_onnxruntime(self) -> Runner | None:
        try:
            return onnxruntime_runner(self.case.model)
        except Refused as refusal:
            self.abstain(refusal)
            return None

    def abstain(self, refusal: Refused) -> None:
        lacks_type = re.search("Could not find an implementation|type is not supported|Numpy.type", str(refusal))
        message = str(refusal).rpartition("Status Message:")[2]
        self.verdict.abstention = "it lacks an operator in these types" if lacks_type else cause(message)

    def compare(
        self,
        inputs: Tensors,
        compiled: list[np.ndarray],
        interpreted: list[np.ndarray],
        rival: Runner | None,
        noise: Noise,
    ) -> None:
        rivals = None
        try:
            rivals = rival(inputs) if rival else None
        except Refused as refusal:
            self.abstain(refusal)
        tolerance = Tolerance(noise.trials(inputs, rivals, interpreted), len(compiled))
        for number, name in enumerate(self.names):
            if how := tolerance.difference(number, compiled[number], interpreted[number]):
                raise Finding("differs from the interpreter", f"{name}: {how}")
            if rivals and (how := tolerance.difference(number, compiled[number], rivals[number])):
                values = inner_values(self.wootz, self.case.model, inputs)
                self.verdict.abstention = next(departures(self.case.model.graph, name, values), None)
                if not self.verdict.abstention:
                    raise Finding("differs from onnxruntime", f"{name}: {how}")
