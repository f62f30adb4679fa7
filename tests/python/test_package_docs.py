"""The examples in docs/python.md run, and the type stubs describe the module."""

import os
import re
import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import onnx

import wootz

ROOT = Path(__file__).parents[2]


def test_the_examples_run(tmp_path):
    net = models.Net()
    onnx.save(net.finish(net.Relu(net.input("input", ["batch", 64]), output="output")), tmp_path / "model.onnx")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    before = "import numpy\nx = numpy.arange(-64, 64, dtype='f').reshape(2, 64)\n"
    after = "numpy.savez('results', relu=outputs['output'], sums=numpy.from_dlpack(row_sums(x)))\n"
    script = "".join([before, blocks[0], after, *blocks[1:]])
    environment = {**os.environ, "WOOTZ_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, env=environment, check=True)
    x, results = np.arange(-64, 64).reshape(2, 64), np.load(tmp_path / "results.npz")
    np.testing.assert_array_equal(results["relu"], np.maximum(x, 0))
    np.testing.assert_array_equal(results["sums"], 2 * x.sum(1))


def test_the_installed_stubs_match_the_module(tmp_path):
    package = Path(wootz.__file__).parent
    assert {"py.typed", "_native.pyi", "_native.abi3.so"} <= set(os.listdir(package))
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "wootz._native"], cwd=tmp_path, check=True)
