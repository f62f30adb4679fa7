"""Builds and runs the C programs, and reads what a library needs and offers."""

import re
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
import tvm_ffi.libinfo

ROOT = Path(__file__).parents[2]
CC = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "include"]
# A live object is only pointed into, which valgrind calls possibly lost. glibc's clean-up loses lists of its own.
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full", "--run-libc-freeres=no"]
VALGRIND += ["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"]
LOOK_UP = {"wootz_weight_at", "wootz_weight_named"} | {
    f"__tvm_ffi_weight{suffix}" for suffix in ("", "_count", "_name", "_is_packed")
}


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def build(source, library):
    program = library.with_name(Path(source).stem)
    run(*CC, "-pedantic", ROOT / source, library, "-o", program)
    return program


def test_our_layouts_are_those_of_the_tvm_ffi_headers():
    folders = [tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()]
    run(*CC, *(f"-isystem{folder}" for folder in folders), "-fsyntax-only", ROOT / "tests/c/layouts.c")


def test_the_packed_call(sum_and_product):
    run(*VALGRIND, build("tests/c/packed_call.c", sum_and_product))


def test_the_look_up_of_weights(digits):
    assert " packed " in run(*VALGRIND, build("tests/c/weights.c", digits))


@pytest.mark.parametrize(("name", "digit"), [("three", 3), ("seven", 7)])
def test_the_example_classifies_digits(digits, tmp_path, name, digit):
    classify, image, raw = build("examples/classify.c", digits), models.DIGITS / f"{name}.npy", tmp_path / "image"
    np.load(image).tofile(raw)
    assert run(classify, image).startswith(f"class {digit}: 0.9")
    assert run(classify, raw, "1x1x8x8") == run(classify, image)
    assert "does not fit" in run(classify, raw, "1x1x8x9", status=1)
    assert '"image"' in run(classify, raw, "1x1x4x16", status=1)


def test_a_library_needs_only_libc_and_exports_only_its_interface(transformer):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", transformer))
    assert "libc.so.6" in needed and set(needed) <= {"libc.so.6", "libm.so.6"}
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", transformer).split()
    assert set(exported) == {"__tvm_ffi_main", "wootz_last_error", "wootz_run", "wootz_set_externals", *LOOK_UP}


def test_weights_are_in_a_read_only_section(transformer):
    sections = run("readelf", "--sections", "--wide", transformer)
    size, flags = re.search(r"\.wootz\.weights +PROGBITS +\w+ \w+ (\w+) \w+ +(\w+)", sections).groups()
    assert int(size, 16) > 4 * models.VOCABULARY * 24 and flags == "A"
