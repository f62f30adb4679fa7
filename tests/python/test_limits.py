"""Models that ask for too much, compiled under a 1 GB cap on memory."""

import os

import excessive
import numpy as np
import onnx
import pytest
from library import Library


@pytest.mark.parametrize("name", excessive.REFUSED)
def test_a_model_past_a_limit_is_refused_by_its_cause(tmp_path, name):
    make, cause = excessive.REFUSED[name]
    done = excessive.compile_capped(os.environ["WOOTZ"], make(), tmp_path / "model.so")
    assert done.returncode == 1 and cause in done.stderr, done.stderr


@pytest.mark.parametrize("name", excessive.NOT_FOLDED)
def test_a_huge_tensor_is_left_to_the_run(tmp_path, name):
    done = excessive.compile_capped(os.environ["WOOTZ"], excessive.NOT_FOLDED[name](), tmp_path / "model.so")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model.so").stat().st_size < 1 << 20


def test_stored_weights_may_exceed_the_memory(tmp_path):
    width, library = 1024, tmp_path / "model.so"
    rows, last = excessive.MEMORY_CAP // (4 * width) + 1, np.arange(width, dtype=np.int32) - 2**30
    with open(tmp_path / "table.bin", "wb") as file:
        file.seek((rows - 1) * last.nbytes)
        last.tofile(file)
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        lookup (int64[n] x) => (int32[n, {width}] y) <int32[{rows}, {width}] table = ["location": "table.bin"]> {{
            y = Gather(table, x)
        }}"""
    )
    done = excessive.compile_capped(os.environ["WOOTZ"], model.SerializeToString(), library)
    assert done.returncode == 0, done.stderr
    [found] = Library(library).bind([np.array([rows - 1, 0])], [np.ones((2, width), np.int32)])()
    library.unlink()  # pytest keeps its folders.
    np.testing.assert_array_equal(found, [last, 0 * last])
