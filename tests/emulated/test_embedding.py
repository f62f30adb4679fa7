"""The C examples, cross-compiled for AArch64 and run under qemu-user."""

import subprocess
from pathlib import Path

from library import compile_model

EXAMPLES = Path(__file__).parents[2] / "examples"


def build_and_run(folder, example, *arguments):
    source = EXAMPLES / example / "main.c"
    subprocess.run(["aarch64-linux-gnu-gcc", "-I.", source, *arguments, "-o", "main"], cwd=folder, check=True)
    qemu = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]
    return subprocess.run([*qemu, folder / "main"], capture_output=True, text=True, check=False)


def test_two_archives_link_into_one_program(tmp_path):
    compile_model(EXAMPLES / "digits/model.onnx", tmp_path / "digits.a", ["--target", "aarch64"])
    compile_model(EXAMPLES / "static/likely.onnx", tmp_path / "likely.a", ["--target", "aarch64"])
    result = build_and_run(tmp_path, "static", "digits.a", "likely.a", "-lm")
    assert result.stdout == "1, with probability 0.0001\n7, with probability 0.9998\n"


def test_a_freestanding_object_runs_without_a_c_library(tmp_path):
    compile_model(EXAMPLES / "digits/model.onnx", tmp_path / "digits.o", ["--target", "aarch64", "--freestanding"])
    bare = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-static"]
    assert build_and_run(tmp_path, "freestanding", "digits.o", *bare).returncode == 7
