"""A full disk or a signal leaves every folder as it was, whatever was being written."""

import os
import resource
import select
import signal
import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from test_c import CC, ROOT, run

WOOTZ = os.environ["WOOTZ"]


def python(code):
    # By default Python would turn Ctrl-C into an exception, and could then clean up.
    prelude = "import pathlib, signal, wootz; signal.signal(signal.SIGINT, signal.SIG_DFL)"
    return [sys.executable, "-B", "-c", f"{prelude}; {code}"]


# Each command, and the file that it writes last or largest.
LINKING = {
    "library": ([WOOTZ, "compile", "model.onnx", "-o", "out.so", "--name", "named"], "out.so"),
    "object": ([WOOTZ, "compile", "model.onnx", "-o", "out.o"], "out.o"),
    "archive": ([WOOTZ, "compile", "model.onnx", "-o", "out.a"], "out.a"),
    "link-params": ([WOOTZ, "link-params", "inputs.npz", "-o", "out.so"], "out.so"),
    "run-model": ([WOOTZ, "run", "model.onnx", "inputs.npz", "-o", "out.npz"], "out.npz"),
    "profile": ([WOOTZ, "profile", "model.onnx", "inputs.npz", "--trace", "out.json"], "out.json"),
    "python-compile": (python("wootz.compile(pathlib.Path('model.onnx').read_bytes()).save('out.so')"), "out.so"),
}
WRITING = {
    **{name: LINKING[name] for name in ["library", "object", "archive", "link-params"]},
    "emit": ([WOOTZ, "compile", "model.onnx", "--emit", "llvm", "-o", "out.ll"], "out.ll"),
    "run": ([WOOTZ, "run", "model.so", "inputs.npz", "-o", "out.npz"], "out.npz"),
    "python-save": (python("wootz.load('model.so').save('out.so')"), "out.so"),
}


@pytest.fixture(scope="module")
def signal_when_full(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "signal_when_full.so"
    run(*CC, "-shared", "-fPIC", ROOT / "tests/c/signal_when_full.c", "-o", library)
    return str(library)


@pytest.fixture
def folder(tmp_path, monkeypatch, sum_and_product):
    """The working folder, which also takes temporary files."""
    folder = tmp_path / "work"
    folder.mkdir()
    onnx.save(models.sum_and_product(), folder / "model.onnx")
    (folder / "model.so").symlink_to(sum_and_product)
    np.savez(folder / "inputs.npz", left=np.ones((2000, 5), np.float32), right=np.ones((2000, 5), np.float32))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def state(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


def heed_ctrl_c():
    """A shell has its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_within(limit, command, **environment):
    def set_limit():
        heed_ctrl_c()
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    settings = {"env": os.environ | environment, "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, preexec_fn=set_limit, **settings)


@pytest.mark.parametrize("name", WRITING)
def test_a_full_disk_or_a_signal_in_mid_write(folder, signal_when_full, name):
    command, output = WRITING[name]
    empty = state(folder)
    full = run_within(1000, command)
    assert full.returncode == 1 and "cannot write" in full.stderr and "File too large" in full.stderr, full.stderr
    assert state(folder) == empty

    run(*command)
    before, size = state(folder), (folder / output).stat().st_size
    assert before.keys() - empty.keys() <= {output, "out.h"}
    full = run_within(size - 1, command)
    assert full.returncode == 1 and "File too large" in full.stderr and state(folder) == before, full.stderr
    for number, limit in [(signal.SIGINT, size // 2), (signal.SIGTERM, size - 1)]:
        killed = run_within(limit, command, LD_PRELOAD=signal_when_full, SIGNAL_WHEN_FULL=str(int(number)))
        assert killed.returncode == -number and state(folder) == before, killed.stderr


def test_a_header_that_does_not_fit_keeps_the_earlier_library(folder):
    # A long name makes the header larger than the object.
    command = [WOOTZ, "compile", "model.onnx", "-o", "out.o", "--freestanding", "--name", "n" * 3000]
    run(*command)
    before, size = state(folder), (folder / "out.h").stat().st_size
    full = run_within(size - 1, command)
    assert full.returncode == 1 and "out.h: File too large" in full.stderr and state(folder) == before, full.stderr


@pytest.mark.parametrize(
    ("name", "number"), [*zip(LINKING, [signal.SIGINT, signal.SIGTERM, signal.SIGKILL] * 3, strict=False)]
)
def test_a_signal_while_linking_ends_the_linker_too(folder, name, number):
    linker, pipe = folder.with_name("linker"), folder.with_name("pipe")
    os.mkfifo(pipe)
    linker.write_text(f"#!/bin/sh\necho $$ > '{pipe}'\nexec sleep 200\n")
    linker.chmod(0o755)
    before = state(folder)
    with subprocess.Popen(
        LINKING[name][0], env=os.environ | {"WOOTZ_LLD": str(linker)}, preexec_fn=heed_ctrl_c
    ) as compiler:
        with open(pipe, "rb+", buffering=0) as announcements:
            assert select.select([announcements], [], [], 120)[0]
            started = os.pidfd_open(int(announcements.readline()))
        # The compiler reads from the linker only once it has tied that to its own life.
        while not any(
            "pipe" in Path(task, "wchan").read_text() for task in Path(f"/proc/{compiler.pid}/task").iterdir()
        ):
            os.sched_yield()
        compiler.send_signal(number)
    has_ended = select.select([started], [], [], 100)[0]
    os.close(started)
    assert compiler.returncode == -number and has_ended and state(folder) == before
