"""The engines that run a model: wootz's compiled code and its interpreter, in a process of their own, and onnxruntime."""

import contextlib
import math
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from . import data
from .case import Tensors

Runner = Callable[[Tensors], list[np.ndarray]]

TYPES = dict(zip("f32 f16 f64 bf16 i32 i64 u8 i8 i16 u16 u32 u64 bool".split(), data.ANY, strict=True))
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}
PATIENCE_SECONDS = 600


class Refused(Exception):
    """An engine declined, with a message."""


class Crashed(Exception):
    """wootz panicked, met a guard page or did not answer."""


class Wootz:
    """Speaks to the program `wootz-checking`, whose source describes the requests."""

    def __init__(self, program: str) -> None:
        self.program, self.folder = program, tempfile.TemporaryDirectory()
        self.process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self.process:
            self.process.communicate()
        self.folder.cleanup()

    def targets(self) -> dict[str, bool]:
        """Whether this CPU runs each."""
        return {word[1:]: word[0] == "+" for word in self._ask("targets")}

    def load(self, model: onnx.ModelProto) -> None:
        """Imports the model that `interpret` and `compile` concern."""
        path = Path(self.folder.name, "model.onnx")
        path.unlink(missing_ok=True)  # The last model may still be mapped.
        path.write_bytes(model.SerializeToString())
        self._ask(f"import {path}")

    def compile(self, target: str, flags: list[str]) -> list[str]:
        """Returns the kinds of the kernels."""
        return self._ask(" ".join(["compile", target, *flags]))

    def interpret(self, inputs: Tensors) -> list[np.ndarray]:
        return self._compute("interpret", inputs)

    def run(self, inputs: Tensors, threads: int, memory: str) -> list[np.ndarray]:
        return self._compute(f"run {threads} {memory}", inputs)

    def _compute(self, request: str, inputs: Tensors) -> list[np.ndarray]:
        parts = [b"%d\n" % len(inputs)]
        for array in inputs.values():
            parts += [" ".join([TYPE_NAMES[array.dtype], *map(str, array.shape)]).encode(), b"\n", array.tobytes()]
        self._ask(request, b"".join(parts))
        assert self.process and self.process.stdout
        answer, outputs = self.process.stdout, []
        for _ in range(int(answer.readline())):
            name, *sizes = answer.readline().decode().split()
            dtype, shape = TYPES[name], tuple(map(int, sizes))
            outputs.append(np.frombuffer(answer.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape))
        return outputs

    def _ask(self, request: str, body: bytes = b"") -> list[str]:
        log = Path(self.folder.name, "log")
        if not self.process:
            # Jobs are processes already, so the compiler's own threads would only contend.
            environment = os.environ | {"RAYON_NUM_THREADS": "1", "TMPDIR": self.folder.name}
            with log.open("wb") as errors:
                pipe = subprocess.PIPE
                self.process = subprocess.Popen([self.program], stdin=pipe, stdout=pipe, stderr=errors, env=environment)
        process = self.process
        assert process.stdin and process.stdout
        signal.signal(signal.SIGALRM, lambda *_: process.kill())
        signal.alarm(PATIENCE_SECONDS)
        with contextlib.suppress(BrokenPipeError):  # Then there is no answer either.
            process.stdin.write(request.encode() + b"\n" + body)
            process.stdin.flush()
        verdict, _, rest = process.stdout.readline().decode().strip().partition(" ")
        signal.alarm(0)
        if not verdict:
            self.process = None
            raise Crashed(f"{request.split()[0]} ended with status {process.wait()}: {log.read_text()[:300]}")
        if verdict != "ok":
            raise Refused(rest)
        return rest.split()


def onnxruntime_runner(model: onnx.ModelProto) -> Runner:
    """Runs the model as it is written, with no optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    # Otherwise sums of bytes saturate on a CPU without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    with _as_refusal():
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(inputs: Tensors) -> list[np.ndarray]:
        with _as_refusal():
            return session.run(None, inputs)

    return run


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no other base class.
        raise Refused(str(error)) from None
