"""The conformance check fails when it should."""

import subprocess
import sys

import conform
import models
import numpy as np
import onnx
import pytest

X = np.float32([1, 2, 3])


@pytest.mark.parametrize(
    ("domain", "expected", "listed", "status", "said"),
    [
        ("", X, "case", 0, "1/1 pass"),
        ("", X, "", 0, "1 more pass"),
        ("", X + 0.1, "", 1, "1 wrong"),
        ("", X[:2], "", 1, "1 wrong"),
        ("example.unknown", X, "", 0, "1 refused"),
        ("example.unknown", X, "case", 1, "lost    case"),
        ("", X, "case\nvanished", 1, "lost    vanished"),
    ],
)
def test_verdicts(tmp_path, domain, expected, listed, status, said):
    data = tmp_path / "case/test_data_set_0"
    data.mkdir(parents=True)
    model = models.identity(np.float32, [3])
    model.graph.node[0].domain = domain
    onnx.save(model, data.parent / "model.onnx")
    for name, array in (("input_0.pb", X), ("output_0.pb", expected)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / name)
    (tmp_path / "passing.txt").write_text(listed)
    command = [sys.executable, conform.__file__, tmp_path, "--passing", tmp_path / "passing.txt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout + done.stderr
