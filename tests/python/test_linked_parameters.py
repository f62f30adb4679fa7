"""Files as numpy and TVM save them, linked, and read back through tvm-ffi."""

import ctypes
import gc
import json
import os
import struct
import subprocess

import ml_dtypes
import models
import numpy as np
import pytest
import tvm
import tvm_ffi

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()


def samples():
    """Random bits, so NaNs with payloads and subnormal numbers are among them."""
    rng, tensors = np.random.default_rng(0), {}
    for name in TYPES:
        dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
        for shape in [(), (0,), (2, 0, 3), (3, 700)]:
            bits = rng.integers(0, 2 if name == "bool" else 256, int(np.prod(shape)) * dtype.itemsize, np.uint8)
            tensors[f"{name}/größe {shape}"] = bits.view(dtype).reshape(shape)
    return tensors | {"w": np.float32(-0.0).reshape(())}


def save_safetensors(path, tensors):
    entries, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        dtype = tensor.dtype.name.replace("float", "f").replace("uint", "u").replace("int", "i").upper()
        entries[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [len(data), len(data) + tensor.nbytes]}
        data += tensor.tobytes()
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def save_params(path, tensors):
    path.write_bytes(tvm.runtime.save_param_dict({name: tvm.runtime.tensor(data) for name, data in tensors.items()}))


SAVERS = {
    "plain.npz": lambda path, tensors: np.savez(path, **tensors),
    "compressed.npz": lambda path, tensors: np.savez_compressed(path, **tensors),
    "p.safetensors": save_safetensors,
    "p.params": save_params,
}


def names(module):
    return [module.weight_name(index) for index in range(module.weight_count())]


@pytest.mark.parametrize("file", SAVERS)
def test_every_type_is_bit_exact(wootz, tmp_path, file):
    tensors = samples()
    SAVERS[file](tmp_path / file, tensors)
    wootz("link-params", tmp_path / file, "-o", tmp_path / "p.so")
    module = tvm_ffi.load_module(tmp_path / "p.so")
    assert names(module) == sorted(tensors)
    for name, expected in tensors.items():
        found = module.weight(name)
        assert (str(found.dtype), found.shape) == (expected.dtype.name, expected.shape)
        assert ctypes.string_at(found.data_ptr(), expected.nbytes) == expected.tobytes()
        assert module.weight_is_packed(name) is False


def test_a_damaged_member_is_named(tmp_path):
    np.savez(tmp_path / "p.npz", bias=np.frombuffer(b"some bytes", np.uint8))
    (tmp_path / "p.npz").write_bytes((tmp_path / "p.npz").read_bytes().replace(b"some bytes", b"same bytes"))
    command = [os.environ["WOOTZ"], "link-params", tmp_path / "p.npz", "-o", tmp_path / "p.so"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and '"bias"' in done.stderr and "checksum" in done.stderr


def test_a_model_gives_its_weights_without_a_copy(wootz, compiled):
    net = models.Net()
    table = net.random(40, 40)
    shared = net.name_of(table)
    rows = net.Gather(shared, net.input("ids", ["count"], np.int64))
    library = compiled(net.finish(net.MatMul(rows, shared)))
    module = tvm_ffi.load_module(library, keep_module_alive=False)
    listed = [(name, module.weight_is_packed(name)) for name in names(module)]
    assert listed == [("w0", False), ("w0#2", True)]
    report = json.loads(wootz("inspect", library, "--json").stdout)
    assert [(weight["name"], weight["packed"]) for weight in report["weights"]] == listed
    found = np.from_dlpack(module.weight("w0"))
    assert found.ctypes.data == module.weight("w0").data_ptr()
    del module
    gc.collect()
    np.testing.assert_array_equal(found, table, strict=True)


@pytest.mark.parametrize(
    ("function", "arguments", "kind", "words"),
    [
        ("weight", ["short"], KeyError, "no weight is named short"),
        ("weight_is_packed", ["a longer name %s"], KeyError, "a longer name %s"),
        ("weight", [0], TypeError, "name"),
        ("weight", [], TypeError, "name"),
        ("weight_name", [-1], IndexError, "index"),
        ("weight_name", [1000], IndexError, "index"),
        ("weight_name", ["0"], TypeError, "index"),
        ("weight_count", [0], TypeError, "no arguments"),
    ],
)
def test_a_wrong_request_raises(digits, function, arguments, kind, words):
    with pytest.raises(kind, match=words):
        tvm_ffi.load_module(digits)[function](*arguments)
