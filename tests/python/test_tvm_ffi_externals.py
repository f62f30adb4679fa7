"""A library finds its external functions among tvm-ffi's global ones."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tvm_ffi

NAME = "wootz.onnx.run.demo.Largest"


def test_python_supplies_an_external_function(tmp_path):
    library = tmp_path / "largest.so"
    example = ["cargo", "run", "-q", "-p", "wootz", "--example", "external_operator", "--", library]
    subprocess.run(example, cwd=Path(__file__).parent, check=True)
    main = tvm_ffi.load_module(library).main
    with pytest.raises(ValueError, match=f'"{NAME}", which was not supplied'):
        main(np.zeros((1, 3), np.float32))

    @tvm_ffi.register_global_func(NAME)
    def largest(x, k, y):
        x, k, y = (np.from_dlpack(tensor) for tensor in (x, k, y))
        if k > x.shape[1]:
            raise KeyError("too short")
        y[...] = -np.sort(-x)[:, :k]

    try:
        assert np.from_dlpack(main(np.array([[1, -5, 3]], np.float32))).tolist() == [[5, 3]]
        with pytest.raises(KeyError, match=f"{NAME}.*too short"):
            main(np.zeros((1, 1), np.float32))
    finally:
        tvm_ffi.remove_global_func(NAME)
