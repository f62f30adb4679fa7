"""`wootz serve` under the real tritonclient. `cargo xtask test triton` sets $WOOTZ."""

import contextlib
import os
import subprocess
import uuid
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, shared_memory

DIGITS = Path(__file__).parents[2] / "examples/digits"
# Each datatype's code in ONNX, and its type in numpy.
TYPES = {
    "BOOL": (9, np.bool_),
    "INT8": (3, np.int8),
    "INT16": (5, np.int16),
    "INT32": (6, np.int32),
    "INT64": (7, np.int64),
    "UINT8": (2, np.uint8),
    "UINT16": (4, np.uint16),
    "UINT32": (12, np.uint32),
    "UINT64": (13, np.uint64),
    "FP16": (10, np.float16),
    "BF16": (16, ml_dtypes.bfloat16),
    "FP32": (1, np.float32),
    "FP64": (11, np.float64),
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    """One protobuf field. The onnx package cannot be installed beside tritonclient."""
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(value)) + value


def transposing_model():
    """For each datatype, an input named after it, and its transpose as the output DATATYPE.T."""
    graph = b""
    for name, (code, _) in TYPES.items():
        shape = field(1, field(2, "rows")) + field(1, field(1, 2))
        graph += field(1, field(1, name) + field(2, f"{name}.T") + field(4, "Transpose"))
        graph += field(11, field(1, name) + field(2, field(1, field(1, code) + field(2, shape))))
        graph += field(12, field(1, f"{name}.T"))
    return field(1, 9) + field(7, graph) + field(8, field(2, 17))


@contextlib.contextmanager
def serving(*arguments):
    command = [os.environ["WOOTZ"], "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            assert "at http://127.0.0.1:" in line, line
            with http.InferenceServerClient(line.split("http://")[1].strip(), concurrency=4) as client:
                yield client
            server.terminate()
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "transpose.onnx"
    model.write_bytes(transposing_model())
    with serving(model, f"digits={DIGITS}/model.onnx", "--allow-shared-memory", "--max-body-bytes=1000000") as client:
        yield client


@pytest.fixture
def region(client):
    """512 bytes of shared memory, registered as "pool"."""
    key = f"/wootz-test-{uuid.uuid4().hex}"
    handle = shared_memory.create_shared_memory_region("pool", key, 512)
    try:
        client.register_system_shared_memory("pool", key, 512)
        yield handle, key
        client.unregister_system_shared_memory()
    finally:
        shared_memory.destroy_shared_memory_region(handle)


def extremes(dtype):
    if dtype is np.bool_:
        return np.array([[1, 0], [0, 0], [1, 1]], dtype)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        return np.array([[limits.min, limits.max], [limits.max - 1, 0], [1, 2]], dtype)
    limits = ml_dtypes.finfo(dtype)
    return np.array([[limits.max, limits.smallest_subnormal], [np.nan, -np.inf], [0.1, -0.0]], dtype)


def given(name, datatype, array, binary=True):
    return http.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary_data=binary)


def images(count=1):
    return np.repeat(np.load(DIGITS / "seven.npy").astype(np.float32), count, axis=0)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("digits") and client.is_model_ready("transpose", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("digits", "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data", "system_shared_memory"]
    metadata = client.get_model_metadata("digits")
    assert metadata["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [-1, 1, 8, 8]}]
    assert metadata["outputs"] == [{"name": "probabilities", "datatype": "FP32", "shape": [-1, 10]}]


@pytest.mark.parametrize("binary_inputs", [False, True])
@pytest.mark.parametrize("binary_outputs", [False, True])
def test_every_datatype_is_exact(client, binary_inputs, binary_outputs):
    arrays = {name: extremes(dtype) for name, (_, dtype) in TYPES.items()}
    # The client itself refuses BF16 as JSON.
    inputs = [given(name, name, array, binary_inputs or name == "BF16") for name, array in arrays.items()]
    outputs = [http.InferRequestedOutput(f"{name}.T", binary_outputs or name == "BF16") for name in reversed(TYPES)]
    result = client.infer("transpose", inputs, outputs=outputs, request_id="r1")
    assert result.get_response()["id"] == "r1"
    assert ("data" in result.get_output("FP32.T")) != binary_outputs
    for name, array in arrays.items():
        got = result.as_numpy(f"{name}.T")
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, (2, 3), array.T.tobytes()), name


def test_requests_at_once_with_no_outputs_named(client):
    pending = [client.async_infer("digits", [given("image", "FP32", images(n))], timeout=60_000_000) for n in range(6)]
    for count, request in enumerate(pending):
        assert request.get_result().as_numpy("probabilities").argmax(axis=1).tolist() == [7] * count


def in_shared_memory(output_bytes):
    image, output = http.InferInput("image", [1, 1, 8, 8], "FP32"), http.InferRequestedOutput("probabilities")
    image.set_shared_memory("pool", 256)
    output.set_shared_memory("pool", output_bytes, offset=256)
    return {"inputs": [image], "outputs": [output]}


def test_shared_memory(client, region):
    handle, key = region
    assert client.get_system_shared_memory_status() == [{"name": "pool", "key": key, "offset": 0, "byte_size": 512}]
    shared_memory.set_shared_memory_region(handle, [images()])
    assert client.infer("digits", **in_shared_memory(40)).get_output("probabilities")["shape"] == [1, 10]
    expected = client.infer("digits", [given("image", "FP32", images())]).as_numpy("probabilities")
    got = shared_memory.get_contents_as_numpy(handle, np.float32, [1, 10], offset=256).copy()
    assert got.argmax() == 7 and np.array_equal(got, expected)

    with refused(400, "needs 40 bytes"):
        client.infer("digits", **in_shared_memory(36))
    with refused(409, "already registered"):
        client.register_system_shared_memory("pool", key, 512)
    client.unregister_system_shared_memory("pool")
    with refused(400, 'no shared-memory region "pool"'):
        client.infer("digits", **in_shared_memory(40))


def test_a_truncated_region_is_refused(client, region):
    os.truncate(f"/dev/shm{region[1]}", 0)
    with refused(400, "truncated"):
        client.infer("digits", **in_shared_memory(40))
    assert client.is_server_live()


def test_shared_memory_is_off_by_default(region):
    with serving(DIGITS / "model.onnx") as client, refused(403, "--allow-shared-memory"):
        client.register_system_shared_memory("pool", region[1], 512)


@contextlib.contextmanager
def refused(status, words):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert caught.value.status() == str(status) and words in caught.value.message(), caught.value


def test_errors_reach_the_caller(client):
    image = given("image", "FP32", images())
    with refused(404, 'no model "absent"'):
        client.infer("absent", [image])
    with refused(400, 'no input "pixels"'):
        client.infer("digits", [given("pixels", "FP32", images())])
    with refused(400, "expected the datatype FP32"):
        client.infer("digits", [given("image", "FP64", images().astype(np.float64))])
    with refused(400, 'input "image": expected shape [batch, 1, 8, 8], but got [1, 1, 8, 4]'):
        client.infer("digits", [given("image", "FP32", images()[..., :4])])
    with refused(400, 'no output "scores"'):
        client.infer("digits", [image], outputs=[http.InferRequestedOutput("scores")])
    with refused(413, "the limit is 1000000"):
        client.infer("digits", [given("image", "FP32", images(40_000))])
    with refused(415, "gzip"):
        client.infer("digits", [image], request_compression_algorithm="gzip")
    with refused(504, "timeout"):
        client.infer("digits", [image], timeout=1)
    assert client.infer("digits", [image]).as_numpy("probabilities").argmax() == 7
