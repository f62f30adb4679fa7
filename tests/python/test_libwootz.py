"""libwootz from C, under valgrind; with kernels built by the real TVM; and in one process with the real tvm-ffi."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi.libinfo
from test_c import CC, ROOT, VALGRIND, run
from tvm import relax, te


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("libwootz")


@pytest.fixture(scope="module")
def built():
    """Where cargo put libwootz.so and libwootz.a."""
    return Path(os.environ["WOOTZ"]).parent


@pytest.fixture(scope="module")
def c_extension(folder):
    run(*CC, "-Wno-unused-parameter", "-shared", "-fPIC", ROOT / "tests/c/extension.c", "-o", folder / "c.so")
    return folder / "c.so"


@pytest.fixture(scope="module")
def cpp_extension(folder):
    real = Path(tvm_ffi.libinfo.find_libtvm_ffi())
    includes = [f"-I{tvm_ffi.libinfo.find_include_path()}", f"-I{tvm_ffi.libinfo.find_dlpack_include_path()}"]
    options = ["-std=c++17", "-shared", "-fPIC", *includes, f"-Wl,-rpath,{real.parent}"]
    run("g++", *options, ROOT / "tests/c/extension.cpp", real, "-o", folder / "cpp.so")
    return folder / "cpp.so"


@pytest.fixture(scope="module")
def tvm_kernel(folder):
    rows = te.var("rows")
    x = te.placeholder((rows, 16), "float32", name="x")
    doubled = te.compute((rows, 16), lambda i, j: x[i, j] * 2, name="doubled")
    y = te.compute((rows, 16), lambda i, j: doubled[i, j] + doubled[rows - 1 - i, j], name="y")
    function = te.create_prim_func([x, y]).with_attr("global_symbol", "mirror")
    schedule = tvm.s_tir.Schedule(tvm.IRModule({"mirror": function}))
    schedule.work_on("mirror")
    for stage in ["doubled", "y"]:
        outer, inner = schedule.get_loops(schedule.get_sblock(stage))
        schedule.parallel(outer)
        schedule.vectorize(inner)
    tvm.compile(schedule.mod, target="llvm").export_library(str(folder / "kernel.so"))
    symbols = run("nm", "--dynamic", folder / "kernel.so")
    assert "__TVMBackendParallelLaunch" in symbols and "__TVMBackendAllocWorkspace" in symbols
    return folder / "kernel.so"


@pytest.fixture(scope="module")
def libraries(wootz, folder, c_extension, tvm_kernel, sum_and_product):
    np.savez(folder / "p.npz", **{"a long name": np.arange(3, dtype=np.float32)})
    wootz("link-params", folder / "p.npz", "-o", folder / "p.so")
    return [c_extension, tvm_kernel, sum_and_product, folder / "p.so"]


def build_host(folder, *link):
    run(*CC, "-pedantic", "-g", ROOT / "tests/c/host.c", *link, "-o", folder / "host")
    return folder / "host"


@pytest.mark.parametrize("library", ["libwootz.so", "libwootz.a"])
def test_a_c_host(built, tmp_path, libraries, library):
    run(*VALGRIND, build_host(tmp_path, built / library, f"-Wl,-rpath,{built}", "-lm"), *libraries)


def test_a_library_for_tvms_virtual_machine_is_refused(built, tmp_path, libraries):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4,), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.add(x, x)))
    tvm.compile(builder.get(), target="llvm").export_library(str(tmp_path / "vm.so"))
    host = build_host(tmp_path, built / "libwootz.so", f"-Wl,-rpath,{built}")
    assert "vm.so: it needs TVM's virtual machine" in run(host, tmp_path / "vm.so", *libraries[1:], status=1)


@pytest.mark.parametrize("order", ["imported first", "used first", "last"])
@pytest.mark.parametrize("extension", ["c_extension", "cpp_extension"])
def test_errors_reach_both_runtimes(request, built, extension, order):
    script = Path(__file__).with_name("beside_tvm_ffi.py")
    run(sys.executable, script, built / "libwootz.so", request.getfixturevalue(extension), order)


def test_the_header_declares_what_the_library_exports_and_is_valid_cpp(built):
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", built / "libwootz.so").split()
    header = (ROOT / "include/wootz.h").read_text()
    assert set(exported) == set(re.findall(r"^(?!static)\w+\*? (wootz_\w+)\(", header, re.MULTILINE))
    run("g++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", ROOT / "include/wootz.h")
