"""Writes the inputs that the fuzzers start from. Each target in fuzz/src/bin says how it reads its own.

Usage: seeds.py OUT SUITE...    where each suite is a folder of models, as tools/cases writes them
"""

import hashlib
import io
import json
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WOOTZ = os.environ.get("WOOTZ", "target/debug/wootz")
MAX_MODEL_BYTES = 6000
DATA = np.arange(6, dtype=np.float32).reshape(2, 3)


def variants(home: Path) -> Iterator[onnx.ModelProto]:
    """The model as it is; with its inputs after the first as weights; and with all of them so, which folds it."""
    model = onnx.load(home / "model.onnx", load_external_data=False)
    yield model
    files = [home / f"test_data_set_0/input_{number}.pb" for number in range(len(model.graph.input))]
    for first in (1, 0) if all(file.exists() for file in files) else ():
        fixed = onnx.ModelProto.FromString(model.SerializeToString())
        for file, declared in list(zip(files, model.graph.input))[first:]:
            fixed.graph.initializer.append(onnx.load_tensor(file))
            fixed.graph.initializer[-1].name = declared.name
        del fixed.graph.input[first:]
        yield fixed


def unusual_model() -> onnx.ModelProto:
    """Has a function, external data and a sparse tensor, which the suites' small models lack."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17, "local": 1]>
        main (float[n] x) => (float[n] y) { t = local.Leaky<slope = 0.5>(x)  y = Sum(t, outside, sparse) }
        <domain: "local", opset_import: ["": 17]>
        Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    outside = model.graph.initializer.add(name="outside", dims=[4], data_type=TensorProto.FLOAT)
    outside.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "data", "offset": "8", "length": "16"}.items():
        outside.external_data.add(key=key, value=value)
    parts = numpy_helper.from_array(DATA[0, :2], "sparse"), numpy_helper.from_array(np.array([0, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    return model


def models(suites: list[Path]) -> Iterator[bytes]:
    homes = (model.parent for suite in suites for model in sorted(suite.glob("*/model.onnx")))
    # An expanded test spells out one of the others in primitives, and is slow to mutate.
    for model in (model for home in homes if "_expanded" not in home.name for model in variants(home)):
        if model.ByteSize() <= MAX_MODEL_BYTES:
            yield model.SerializeToString()
    yield unusual_model().SerializeToString()


def saved(save: Callable[[io.BytesIO], object]) -> bytes:
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def tensor_files() -> Iterator[bytes]:
    yield b"y" + saved(lambda file: np.save(file, np.asfortranarray(DATA, ">f8")))
    yield b"y" + saved(lambda file: np.lib.format.write_array(file, DATA > 2, (2, 0)))
    yield b"z" + saved(lambda file: np.savez(file, x=DATA, y=DATA.T))
    yield b"z" + saved(lambda file: np.savez_compressed(file, DATA))
    header = json.dumps({"x": {"dtype": "F32", "shape": DATA.shape, "data_offsets": [0, DATA.nbytes]}}).encode()
    yield b"s" + struct.pack("<Q", len(header)) + header + DATA.tobytes()
    yield b"b" + numpy_helper.from_array(DATA, "x").SerializeToString()
    yield b"b" + unusual_model().graph.initializer[0].SerializeToString()
    for element in (TensorProto.INT4, TensorProto.FLOAT16, TensorProto.UINT64, TensorProto.DOUBLE):
        yield b"b" + helper.make_tensor("x", element, [3], [1, 2, 3]).SerializeToString()
    names = struct.pack("<4Q1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"x", 1)
    tensor = struct.pack("<2Q3i2BH3q", 0xDD5E40F096B4A13F, 0, 1, 0, 2, 2, 32, 1, *DATA.shape, DATA.nbytes)
    yield b"p" + names + tensor + DATA.tobytes()


def images() -> Iterator[bytes]:
    """One grey pixel, as a PNG and as a JPEG whose EXIF data turns it."""
    chunks = [b"IHDR" + struct.pack(">2I5B", 1, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\x80"), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    yield b"i\x89PNG\r\n\x1a\n" + b"".join(framed)
    only_zero = b"\1" + bytes(16)  # A Huffman table with one code.
    segments = {
        0xE1: b"Exif\0\0MM" + struct.pack(">HIH2HI2HI", 42, 8, 1, 0x112, 3, 1, 6, 0, 0),
        0xDB: b"\0" + b"\1" * 64,
        0xC0: struct.pack(">B2H4B", 8, 1, 1, 1, 1, 0x11, 0),
        0xC4: b"\0" + only_zero + b"\x10" + only_zero,
        0xDA: bytes([1, 1, 0, 0, 63, 0]),
    }
    framed = (struct.pack(">2BH", 0xFF, marker, len(body) + 2) + body for marker, body in segments.items())
    yield b"i\xff\xd8" + b"".join(framed) + b"\x3f\xff\xd9"


def compiled(suites: list[Path]) -> Iterator[bytes]:
    """Libraries of each form, their descriptor, and the text of some graphs."""
    operators = "add conv_with_strides_padding gather_0 if loop11 nonzero_example top_k scatter_elements_with_axis"
    paths = [path for name in operators.split() for suite in suites for path in suite.glob(f"test_{name}/model.onnx")]
    for path in paths:
        yield b"g" + subprocess.check_output([WOOTZ, "compile", path, "--emit", "graph"])
    with tempfile.TemporaryDirectory() as folder:
        # Linked parameters have all that is read of a model's library, at a tenth of its size.
        np.savez(Path(folder, "x.npz"), x=DATA)
        for command in ("link-params x.npz -o x.o", "link-params x.npz -o x.so"):
            subprocess.check_call([Path(WOOTZ).resolve(), *command.split()], cwd=folder)
        subprocess.check_call(["ar", "rc", "x.a", "x.o"], cwd=folder)
        yield from (b"e" + Path(folder, name).read_bytes() for name in ("x.o", "x.a", "x.so"))
        subprocess.check_call([WOOTZ, "compile", paths[0], "-o", Path(folder, "model.so")])
        library = Path(folder, "model.so").read_bytes()
    start = library.index(b"WOOTZLIB\1\0\0\0")
    yield b"d" + library[start : start + 16 + struct.unpack_from("<I", library, start + 12)[0]]


def saved_objects() -> Iterator[bytes]:
    nodes: list[object] = []

    def add(node: object) -> object:
        nodes.append(node)
        return {"node": len(nodes) - 1}

    def expression(operation: str, *operands: object, detail: object = None, kind: str = "Expr") -> object:
        fields = {"operation": operation, "operands": add({"array": operands}), "detail": detail}
        return add({"type": f"wootz.te.{kind}", "fields": fields})

    def tensor(name: str, size: object, axes: list[object], element: object) -> object:
        lists = {"shape": add({"array": [size]}), "axes": add({"array": axes})}
        fields = {"name": name, "dtype": {"dtype": [2, 32, 1]}, "element": element, "data": None, **lists}
        return add({"type": "wootz.te.Tensor", "fields": fields})

    def ending_in(root: object) -> bytes:
        return b"j" + json.dumps({"format": "wootz-objects", "version": 1, "nodes": nodes, "root": root}).encode()

    data = add({"tensor": {"data": "0100feff", "dtype": "i16", "shape": [2, 1]}})
    plain = [True, 1 << 63, {"float": "-0.5"}, {"bytes": "00ff"}, {"dtype": [4, 16, 1]}, {"device": [1, 0]}]
    yield ending_in(add({"map": [["a", data], [data, add({"array": plain})]]}))
    nodes.clear()
    size = expression("var", detail="n")
    x = tensor("x", size, [], None)
    i, k = (expression("axis", size, detail=name, kind="IterVar") for name in "ik")
    term = expression("mul", expression("read", k, detail=x), expression("literal", detail=2))
    total = expression("add", expression("reduce", term, k, detail="sum"), expression("read", i, detail=x))
    yield ending_in(add({"array": [x, tensor("y", size, [i], total)]}))


def driver_requests() -> Iterator[bytes]:
    def argument(pool: int, offset: int, length: int, shape: list[int], strides: list[int] | None = None) -> list[int]:
        lists = ([len(items) + 1, *items] if items else [0] for items in (shape, strides))
        return [2, pool, offset, length, *(word for items in lists for word in items)]

    rest = [*argument(2, 0, 16, [2, 1, 2]), *argument(2, 0, 8, [1]), *argument(2, 0, 3, [3]), 0, 0, 0]
    small_outputs = [*argument(1, 64, 2, []), *argument(1, 72, 24, [])]
    apart = [*argument(2, 16, 16, [2, 1, 2]), *rest, *argument(1, 0, 32, []), *small_outputs]
    in_place = [*argument(1, 0, 32, [2, 1, 2], [6, 2, 1]), *rest, *argument(1, 0, 40, [2, 2, 2], [6, 2, 1])]
    for arguments in (apart, in_place + small_outputs):
        yield bytes([4, 1, 5, 3, *arguments, 255, 3, 2, 5, 3, *arguments, 255, 2, 1, 255, 1, 3, 0, 8, 1])


def server_requests() -> Iterator[bytes]:
    given: list[tuple[str, str, np.ndarray]] = [
        ("past", "FP32", np.ones((2, 1, 2), np.float32)),
        ("new", "FP32", np.full((2, 1, 2), np.nan, np.float32)),
        ("ids", "INT64", np.array([-1])),
        ("flags", "BOOL", np.array([True, False])),
        ("gain", "FP16", np.array(0.5, np.float16)),
    ]
    shared = {"shared_memory_region": "r", "shared_memory_offset": 64}
    forms: list[Callable[[np.ndarray], dict[str, object]]] = [
        lambda x: {"data": x.ravel().tolist()},
        lambda x: {"data": np.atleast_1d(x).tolist()},
        lambda x: {"parameters": {"binary_data_size": x.nbytes}},
        lambda x: {"parameters": {**shared, "shared_memory_offset": 0, "shared_memory_byte_size": x.nbytes}},
    ]
    outputs = [
        {"name": "present", "parameters": {**shared, "shared_memory_byte_size": 32}},
        {"name": "places", "parameters": {"binary_data": True, "classification": 0}},
    ]
    for form in forms:
        inputs = [{"name": name, "datatype": datatype, "shape": x.shape, **form(x)} for name, datatype, x in given]
        binary = b"".join(x.tobytes() for *_, x in given) if form is forms[2] else b""
        for more in ({}, {"id": "a", "outputs": outputs, "parameters": {"timeout": 9999, "binary_data_output": True}}):
            yield json.dumps({"inputs": inputs, **more}, separators=(",", ":")).encode() + b"\0" + binary


def main(out: Path, suites: list[Path]) -> None:
    labels = [b"l" + "cat\r\ndög\n".encode(encoding) for encoding in ("utf-8-sig", "utf-16")]
    stored = [*tensor_files(), *images(), *compiled(suites), *saved_objects(), *labels]
    seeds = {"model": models(suites), "stored": stored, "driver": driver_requests(), "server": server_requests()}
    for target, inputs in seeds.items():
        (out / target).mkdir(parents=True, exist_ok=True)
        for content in inputs:
            (out / target / hashlib.sha1(content).hexdigest()).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(suite) for suite in sys.argv[2:]])
