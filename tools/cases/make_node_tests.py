"""Writes ONNX's own operator tests to disk: make_node_tests.py OUT_DIR

The onnx package generates them. Tests that pass sequences, optionals or maps get a model but no data.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests


def main(root: Path) -> None:
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):  # Some generators overflow on purpose.
        tests = load_model_tests(kind="node")
    for test in tests:
        assert test.model is not None and test.data_sets is not None  # Only downloaded tests lack them.
        home, graph = root / test.name, test.model.graph
        home.mkdir(parents=True, exist_ok=True)
        onnx.save(test.model, home / "model.onnx")
        if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
            continue
        for number, (inputs, outputs) in enumerate(test.data_sets):
            folder = home / f"test_data_set_{number}"
            folder.mkdir(exist_ok=True)
            for prefix, values in (("input", inputs), ("output", outputs)):
                for i, value in enumerate(values):
                    tensor = (
                        value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
                    )
                    onnx.save_tensor(tensor, folder / f"{prefix}_{i}.pb")
    print(f"{len(tests)} tests from onnx {onnx.__version__}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
