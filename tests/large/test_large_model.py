"""A model with more than 2 GiB of weights. It needs 9 GB of disk, so only `cargo xtask test large` runs it."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from library import Library
from numpy.typing import NDArray
from onnx import TensorProto, helper

WIDTH, ROUNDS, TOKENS = 8192, 3, 8000
IDS = np.array([0, 1234, TOKENS - 1])


def write_model(folder: Path, scaled: bool) -> NDArray[np.float64]:
    """Writes a table and square layers, with weights in each spelling that exporters use. Returns the result for IDS.

    If the weights are `scaled`, the compiler has to compute every one of them.
    """
    rng, nodes = np.random.default_rng(0), []
    weights = [helper.make_tensor("gain", TensorProto.FLOAT, [], [1.5])]

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(rows: int) -> tuple[str, NDArray[np.float32]]:
        array = (rng.random((rows, WIDTH), np.float32) - 0.5) / 32
        tensor = TensorProto(name=f"w{len(weights)}", dims=array.shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        with open(folder / "weights.bin", "ab") as file:
            tensor.external_data.add(key="location", value="weights.bin")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            array.tofile(file)
        weights.append(tensor)
        return (add("Mul", tensor.name, "gain"), array * 1.5) if scaled else (tensor.name, array)

    name, array = weight(TOKENS)
    x, expected = add("Gather", name, "ids"), array[IDS].astype(np.float64)
    for spelling in ["plain", "attribute", "node"] * ROUNDS:
        name, array = weight(WIDTH)
        if spelling == "attribute":
            x = add("Gemm", x, name, transB=1)
        else:
            x = add("MatMul", x, add("Transpose", name) if spelling == "node" else name)
        x, expected = add("Tanh", x), np.tanh(expected @ (array if spelling == "plain" else array.T))
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["count"])
    graph = helper.make_graph(nodes, "large", [ids], [helper.make_empty_tensor_value_info(x)], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    return expected


def private_bytes(process: str) -> int:
    """The anonymous memory of a process and its descendants, swapped out or not. Mapped files are the kernel's cache."""
    total = 0
    with suppress(OSError):  # Any of them may end meanwhile.
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("RssAnon:", "VmSwap:")))
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(private_bytes, children.read_text().split()))
    return total


@pytest.fixture
def folder() -> Iterator[Path]:
    """Beside the compiler, since /tmp may be memory, and not kept as pytest's own folders are."""
    with tempfile.TemporaryDirectory(dir=Path(os.environ["WOOTZ"]).parent) as name:
        yield Path(name)


@pytest.mark.parametrize("scaled", [False, True], ids=["stored", "scaled"])
def test_a_large_model_compiles_in_little_memory(folder: Path, scaled: bool) -> None:
    expected = write_model(folder, scaled)
    size, peak = (folder / "weights.bin").stat().st_size, 0
    assert size > 2**31 and Path("/proc/thread-self/children").exists()
    with subprocess.Popen([os.environ["WOOTZ"], "compile", "model.onnx", "-o", "model.so"], cwd=folder) as compiler:
        while compiler.poll() is None:
            peak = max(peak, private_bytes(str(compiler.pid)))
            time.sleep(0.005)
    print(f"\npeak private memory: {peak / 1e6:.0f} MB, {peak / size:.2f} times the {size / 1e6:.0f} MB of weights")
    assert compiler.returncode == 0

    [found] = Library(folder / "model.so").bind([IDS], [np.empty(expected.shape, np.float32)])()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    assert 0 < peak < 1.5 * size
