"""Runs a compiled model on another CPU or with another C library: under qemu-user, in the small program host.c."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from library import Crashed, Refused, describe

HERE = Path(__file__).parent
AARCH64 = "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu"
X86_64 = "cc", "qemu-x86_64"
PACKAGES = "qemu-user, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and musl-tools"
# Each machine's C compiler, its emulator, and the emulator's options.
MACHINES = {
    "cortex-a53": (*AARCH64, "-cpu cortex-a53"),
    "neoverse-n1": (*AARCH64, "-cpu neoverse-n1"),
    "nehalem": (*X86_64, "-cpu Nehalem"),
    "haswell": (*X86_64, "-cpu Haswell"),
    "musl": ("musl-gcc", "", ""),
}
# Bytes that may be read around a tensor. Unlike a real CPU, qemu reads the lanes that a masked load leaves out.
SLACK = {"haswell": 1 << 20}


@dataclass(frozen=True)
class Machine:
    name: str
    command: list[str]

    @staticmethod
    def build(name: str, folder: Path) -> "Machine":
        """Compiles the host program into `folder`, unless it is there."""
        compiler, emulator, options = MACHINES[name]
        for program in [compiler, *emulator.split()[:1]]:
            if not shutil.which(program):
                raise FileNotFoundError(f"{name} needs {program}; on Debian, install {PACKAGES}")
        host = folder / f"host-{compiler}"
        if not host.exists():
            flags = ["-std=c11", "-O1", "-Wall", "-Werror", f"-I{HERE.parents[1] / 'include'}"]
            subprocess.run([compiler, *flags, HERE / "host.c", "-o", host, "-lm"], check=True)
        return Machine(name, [*emulator.split(), *options.split(), str(host), str(SLACK.get(name, 0))])

    def run(
        self, library: Path, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], timeout: float = 600
    ) -> list[np.ndarray]:
        """Returns what the model makes of copies of `outputs`."""
        request = [np.array([len(inputs), len(outputs)], np.int64).tobytes()]
        for array in [*inputs, *outputs]:
            tensor = describe(array)
            request += [np.array([tensor.code, tensor.bits, array.ndim, *array.shape], np.int64).tobytes()]
            request += [array.tobytes()]
        command = [*self.command, str(library.resolve())]
        done = subprocess.run(command, input=b"".join(request), capture_output=True, timeout=timeout, check=False)
        # qemu warns of each feature of a CPU that it leaves out.
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if ": warning: " not in line]
        if done.returncode == 1:
            raise Refused(" ".join(lines))
        if done.returncode != 0:
            raise Crashed(f"exit status {done.returncode} on {self.name}: {' '.join(lines)}")
        starts = np.cumsum([0, *(y.nbytes for y in outputs)])
        return [np.frombuffer(done.stdout[a : a + y.nbytes], y.dtype).reshape(y.shape) for a, y in zip(starts, outputs)]
