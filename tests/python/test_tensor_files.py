"""Tensor files as numpy and onnx really save them."""

import json
import struct

import models
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def save_safetensors(file, x):
    entry = {"dtype": "F32", "shape": x.shape, "data_offsets": [0, x.nbytes]}
    header = json.dumps({"__metadata__": {"format": "np"}, "x": entry}).encode()
    file.write(struct.pack("<Q", len(header)) + header + x.tobytes())


SAVERS = {
    "plain.npy": np.save,
    "UPPER CASE é=.NPY": np.save,
    "fortran.npy": lambda file, x: np.save(file, np.asfortranarray(x)),
    "big_endian.npy": lambda file, x: np.save(file, x.astype(">f4")),
    "both_and_double.npy": lambda file, x: np.save(file, np.asfortranarray(x, ">f8")),
    "integers.npy": lambda file, x: np.save(file, x.astype(np.int32)),
    "version_2.npy": lambda file, x: np.lib.format.write_array(file, x, (2, 0)),
    "version_3.npy": lambda file, x: np.lib.format.write_array(file, x, (3, 0)),
    "named.npz": lambda file, x: np.savez(file, x=x),
    "unnamed.npz": np.savez,
    "compressed.NPZ": lambda file, x: np.savez_compressed(file, x=x),
    "with_labels.npz": lambda file, x: np.savez(file, labels=["cat", "dog"], x=x),
    "tensor.pb": lambda file, x: onnx.save_tensor(onnx.numpy_helper.from_array(x), file),
    "tensors.safetensors": save_safetensors,
}


@pytest.fixture(scope="module")
def identity(compiled):
    return compiled(models.identity(np.float32, ["a", "b", "c"]))


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("prefix", ["", "x="])
def test_every_way_of_saving_gives_the_same_result(wootz, identity, tmp_path, name, prefix):
    with open(tmp_path / name, "wb") as file:
        SAVERS[name](file, DATA)
    notes = wootz("run", identity, f"{prefix}{tmp_path / name}", "-o", tmp_path / "out.npz").stderr
    assert_array_equal(np.load(tmp_path / "out.npz")["y"], DATA, strict=True)
    assert ("converted" in notes) == (name in ("both_and_double.npy", "integers.npy"))


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (5,)], ids=str)
def test_numpy_reads_back_every_type(wootz, compiled, tmp_path, dtype, shape):
    x = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    wootz("run", compiled(models.identity(dtype, shape)), tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert_array_equal(np.load(tmp_path / "out.npz")["y"], x, strict=True)


def test_bfloat16_is_read_as_numpy_saves_it_and_written_as_float32(wootz, compiled, tmp_path):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    np.save(tmp_path / "x.npy", DATA.astype(bfloat16))
    wootz("run", compiled(models.identity(bfloat16, DATA.shape)), tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert_array_equal(np.load(tmp_path / "out.npz")["y"], DATA, strict=True)
