"""Decides whether two results of one run differ by more than rounding explains."""

import contextlib
from collections.abc import Iterator

import numpy as np
import onnx

from .case import Tensors
from .data import F32, F64, FLOATS
from .engines import Refused, Runner, Wootz, onnxruntime_runner
from .noise import shares_of_largest, with_noise

# A few noisy runs do not show an element's whole range.
MARGIN = 4
# Runs on each engine. onnxruntime's are quick, but it cannot run every model, and has its own ways with NaN.
TRIALS = (24, 12)


def differing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN equals NaN, and the zeros are equal."""
    return np.asarray((a != b) & ((a == a) | (b == b)))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It is infinite between a number and what is not one, and at least 1 between different integers."""
    gap = np.abs(a.astype(F64) - b.astype(F64))
    gap = np.where(gap == gap, gap, np.inf) if a.dtype in FLOATS else np.maximum(gap, 1)
    return np.where(differing(a, b), gap, 0)


class Noise:
    """The noisy copies of a model, which are made only if they are needed."""

    def __init__(self, wootz: Wootz, model: onnx.ModelProto, has_winograd: bool) -> None:
        self.wootz, self.model, self.shares = wootz, model, shares_of_largest(has_winograd)
        self.runner: Runner | None = None

    def trials(self, inputs: Tensors, rival: list[np.ndarray] | None, oracle: list[np.ndarray]) -> Iterator[zip]:
        """Pairs each output of a noisy run with the same engine's without noise."""
        left = sum(TRIALS)
        with contextlib.suppress(Refused):
            for _ in range(TRIALS[0] if rival else 0):
                self.runner = self.runner or onnxruntime_runner(with_noise(self.model, 0, self.shares))
                yield zip(self.runner(inputs), rival or [])
                left -= 1
        for seed in range(left):
            # Noise may change a size that depends on data, so that a later one does not fit.
            with contextlib.suppress(Refused):
                self.wootz.load(with_noise(self.model, 1 + seed, self.shares))
                yield zip(self.wootz.interpret(inputs), oracle)


class Tolerance:
    """How far each element of one run may be off. It is widened by more trials only while it is not met."""

    def __init__(self, trials: Iterator[zip], outputs: int) -> None:
        self.trials = trials
        # None for an output whose very shape depends on rounding.
        self.spreads: list[np.ndarray | None] = [np.zeros(())] * outputs

    def difference(self, output: int, actual: np.ndarray, expected: np.ndarray) -> str | None:
        if actual.dtype != expected.dtype:
            return f"its type is {actual.dtype}, and not {expected.dtype}"
        gaps = distance(actual, expected) if actual.shape == expected.shape else None
        if gaps is not None and actual.dtype in (F32, F64):
            # Such differences are so common that they are not worth a trial.
            is_near = (gaps <= 2 * np.finfo(actual.dtype).eps * np.abs(expected)) & (gaps < np.inf)
            gaps = np.where(is_near, 0, gaps)
        while (spread := self.spreads[output]) is not None:
            # onnxruntime's noisy runs say nothing if it finds another shape.
            limits = MARGIN * spread if spread.shape == actual.shape or not spread.ndim else np.zeros(())
            is_wrong = None if gaps is None else gaps > limits
            if is_wrong is not None and not is_wrong.any():
                return None
            if not self.widen():
                if is_wrong is None:
                    return f"its shape is {actual.shape}, and not {expected.shape}"
                at = np.unravel_index(is_wrong.argmax(), actual.shape)
                limit = np.broadcast_to(limits, actual.shape)[at]
                first = f"{list(map(int, at))} is {actual[at]}, and not {expected[at]} within {limit:.2g}"
                return f"{is_wrong.sum()} of {actual.size} elements are wrong: {first}"
        return None

    def widen(self) -> bool:
        trial = next(self.trials, None)
        for output, (noisy, plain) in enumerate(trial or []):
            spread = self.spreads[output]
            if spread is None or noisy.shape != plain.shape:
                self.spreads[output] = None
            elif spread.shape in ((), plain.shape):
                self.spreads[output] = np.asarray(np.maximum(spread, distance(noisy, plain)))
        return trial is not None
