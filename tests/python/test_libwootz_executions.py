"""Executions, pools and the driver from C, under valgrind."""

import os
import re
from pathlib import Path

import models
import numpy as np
import pytest
from onnx import numpy_helper
from test_c import CC, ROOT, VALGRIND, run


@pytest.fixture
def look_up(compiled):
    net = models.Net()
    ids, table = net.input("ids", [1], np.int64), net.input("table", [4])
    net.weights.append(numpy_helper.from_array(np.float32([10, 20, 30, 40]), table))
    return compiled(net.finish(net.Gather(table, ids)), "--target", "x86-64-v1", "--overridable", table)


def build(source, folder, library):
    built = Path(os.environ["WOOTZ"]).parent
    run(*CC, "-pedantic", "-g", source, built / library, f"-Wl,-rpath,{built}", "-lm", "-o", folder / "host")
    (folder / "wootz-worker").symlink_to(built / "wootz-worker")
    return folder / "host"


@pytest.mark.parametrize("library", ["libwootz.so", "libwootz.a"])
def test_a_c_host(tmp_path, sum_and_product, look_up, library):
    host = build(ROOT / "tests/c/executions.c", tmp_path, library)
    run(*VALGRIND, host, sum_and_product, look_up, tmp_path / "scratch")


def test_a_cache_from_c(tmp_path, compiled):
    host = build(ROOT / "tests/c/cache.c", tmp_path, "libwootz.so")
    run(*VALGRIND, host, compiled(models.attention_step(), "--target", "x86-64-v1"))


def test_the_headers_statuses_are_rusts(tmp_path):
    sources = "".join(path.read_text() for path in (ROOT / "crates/wootz-abi/src").glob("*.rs"))
    blocks = "".join(re.findall(r"^impl Status \{.*?^\}", sources, re.MULTILINE | re.DOTALL))
    statuses = dict(re.findall(r"pub const (\w+): Self = Self\((\d+)\)", blocks))
    assert {"OK", "WORKER_ERROR"} <= statuses.keys()
    checks = [f'_Static_assert(WOOTZ_{name} == {number}, "{name}");' for name, number in statuses.items()]
    (tmp_path / "statuses.c").write_text("\n".join(['#include "wootz.h"', *checks]))
    run(*CC, "-fsyntax-only", tmp_path / "statuses.c")
