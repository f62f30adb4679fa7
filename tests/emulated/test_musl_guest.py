"""The scenarios of tests/c/guest with musl, whose threads have 128 kB stacks and which never unloads a library."""

import models
import onnx
import pytest
from library import compile_model
from test_c import CC, ROOT, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("musl"), ROOT / "tests/c/guest"
    onnx.save(models.mirror(), folder / "model.onnx")
    compile_model(folder / "model.onnx", folder / "model.so", [])
    run("musl-gcc", *CC[1:], "-O1", sources / "scenarios.c", sources / "bare.c", "-o", folder / "host")
    return folder


@pytest.mark.parametrize(("scenario", "count"), [("forks", 24), ("many_threads", 64), ("idle", 300)])
def test_a_scenario(folder, monkeypatch, scenario, count):
    monkeypatch.setenv("WOOTZ_NUM_THREADS", "3")
    run(folder / "host", scenario, folder / "model.so", str(count))
