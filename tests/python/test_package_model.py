"""`wootz.compile`, `load` and `Model`."""

import gc
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import models
import numpy as np
import onnx
import onnxruntime
import pytest
import tvm_ffi

import wootz

DIGITS = models.DIGITS / "model.onnx"
X = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.fixture(scope="module")
def pair():
    return wootz.compile(models.sum_and_product())


def check_pair(model, left, right, as_array=np.asarray):
    outputs = model.run({"right": right, "left": left})
    assert list(outputs) == ["sum", "product"]
    np.testing.assert_array_equal(outputs["sum"], as_array(left) + as_array(right), strict=True)
    np.testing.assert_array_equal(outputs["product"], as_array(left) * as_array(right), strict=True)


class Producer:
    """A tensor of some other library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes(), onnx.load])
def test_every_form_of_a_model_gives_onnxruntimes_result(form):
    model = wootz.compile(form(DIGITS))
    feed = {model.inputs[0].name: np.load(models.DIGITS / "seven.npy")}
    [expected] = onnxruntime.InferenceSession(DIGITS).run(None, feed)
    np.testing.assert_allclose(model.run(feed)[model.outputs[0].name], expected, rtol=1e-4, atol=1e-5, strict=True)


def test_a_saved_model_is_the_command_lines_library(pair, compiled, tmp_path):
    pair.save(tmp_path / "a.so")
    assert (tmp_path / "a.so").read_bytes() == compiled(models.sum_and_product()).read_bytes()
    loaded = wootz.load(tmp_path / "a.so", threads=2)
    loaded.save(tmp_path / "a.so")
    (tmp_path / "a.so").unlink()
    loaded.save(tmp_path / "b.so")
    check_pair(loaded, X, X)
    check_pair(wootz.load(tmp_path / "b.so"), X, X)


def test_an_export_takes_its_form_from_the_extension(pair, tmp_path):
    wootz.export(models.sum_and_product(), tmp_path / "a.a", name="pair", freestanding=True)
    assert (tmp_path / "a.a").read_bytes().startswith(b"!<arch>")
    assert "pair_run(\n    void* workspace" in (tmp_path / "a.h").read_text()
    wootz.export(models.sum_and_product(), tmp_path / "b.so")
    check_pair(wootz.load(tmp_path / "b.so"), X, X)
    with pytest.raises(wootz.Error, match=r"wootz\.export"):
        pair.save(tmp_path / "c.a")


def test_saving_never_replaces_the_source(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(models.sum_and_product(), path)
    model = wootz.compile(path)
    with pytest.raises(OSError, match="would overwrite the source"):
        model.save(path)
    with pytest.raises(OSError, match="there is no folder"):
        model.save(tmp_path / "absent/model.so")
    assert onnx.load(path) == models.sum_and_product()


def test_the_signature_is_described(pair):
    described = [(info.name, info.dtype, info.shape) for info in pair.inputs + pair.outputs]
    assert described == [(name, np.float32, ("batch", 5)) for name in ("left", "right", "sum", "product")]


def test_options_are_keywords():
    source = models.sum_and_product()
    assert wootz.compile(source, dims={"batch": np.int64(2)}).inputs[0].shape == (2, 5)
    model = wootz.compile(source, shapes={"left": (3, 5)}, constants={"right": X[::-1]}, target="x86-64-v1")
    assert (model.target, [info.name for info in model.inputs]) == ("x86-64-v1", ["left"])
    np.testing.assert_array_equal(model.run({"left": X})["sum"], X + X[::-1])
    subnormal = np.full((1, 5), 1e-40, np.float32)
    check_pair(wootz.compile(source, strict_math=True), subnormal, subnormal)
    assert "f32[7, 5]" in wootz.emit(source, "graph", dims={"batch": 7})


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"dims": {"bach": 1}}, wootz.Error, 'no dimension named "bach"'),
        ({"dims": {"batch": -1}}, ValueError, r"dims\['batch'\]: -1 is not a size"),
        ({"dims": {"batch": 1.5}}, TypeError, "expected an integer"),
        ({"shapes": {"left": 3}}, TypeError, "expected a sequence"),
        ({"constants": {"left": X.astype(np.float64)}}, wootz.Error, "the given elements are f64"),
        ({"constants": {"left": "text"}}, wootz.Error, 'input "left": the type <U4'),
        ({"outputs": ["difference"]}, wootz.Error, 'node gives "difference"'),
        ({"outputs": 3}, TypeError, "outputs: expected a list of names"),
        ({"target": "z80"}, wootz.Error, "unknown target"),
        ({"threads": 0}, ValueError, "threads: expected 1 to"),
    ],
)
def test_bad_options_are_refused(options, error, text):
    with pytest.raises(error, match=text):
        wootz.compile(models.sum_and_product(), **options)


def test_inner_tensors_follow_the_outputs():
    net = models.Net()
    source = net.finish(
        net.Neg(net.Abs(net.Add(net.input("x", [2]), 1.0, output="raised"), output="folded"), output="y")
    )
    outputs = wootz.compile(source, outputs=["raised", "folded"]).run({"x": np.float32([-4, 1])})
    found = [(name, array.tolist()) for name, array in outputs.items()]
    assert found == [("y", [-3, -2]), ("raised", [-3, 2]), ("folded", [3, 2])]


def test_bad_files_are_refused(tmp_path):
    for function in (wootz.compile, wootz.load):
        with pytest.raises(FileNotFoundError):
            function(tmp_path / "absent")
    with pytest.raises(wootz.Error, match="^the data is cut short"):
        wootz.compile(DIGITS.read_bytes()[:100])
    with pytest.raises(wootz.Error, match="not a library compiled by wootz"):
        wootz.load(DIGITS)
    with pytest.raises(TypeError, match="but got int"):
        wootz.compile(3)
    onnx.save(onnx.load(DIGITS), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with pytest.raises(wootz.Error, match="'m.data', so it must be given by its path"):
        wootz.compile((tmp_path / "m.onnx").read_bytes())


def test_an_input_with_a_default_may_be_left_out():
    net = models.Net()
    net.input("w0", [3, 5])
    model = wootz.compile(net.finish(net.Mul(net.input("x", [3, 5]), X, output="y")), overridable=["w0"])
    assert [(info.name, info.has_default) for info in model.inputs] == [("w0", True), ("x", False)]
    np.testing.assert_array_equal(model.run({"x": X})["y"], X * X)
    np.testing.assert_array_equal(model.run({"x": X, "w0": -X})["y"], -X * X)
    with pytest.raises(ValueError, match=r'but got \["w0"\]'):
        model.run({"w0": X})


def test_an_optional_input_may_be_left_out():
    helper = onnx.helper
    tensor = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["n", 5])
    inputs = [
        helper.make_value_info("mask", helper.make_optional_type_proto(tensor)),
        helper.make_value_info("x", tensor),
    ]
    nodes = [helper.make_node("OptionalHasElement", ["mask"], ["y"])]
    graph = helper.make_graph(nodes, "optional", inputs, [helper.make_empty_tensor_value_info("y")])
    model = wootz.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))
    assert [(info.name, info.is_optional) for info in model.inputs] == [("mask", True), ("x", False)]
    assert [model.run({"x": X, **mask})["y"] for mask in ({}, {"mask": None}, {"mask": X})] == [False, False, True]


VIEWS = {
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(3, 5),
    "reversed": X[::-1, ::-1],
    "column-major": np.asfortranarray(X),
    "sparse": np.arange(90, dtype=np.float32).reshape(6, 15)[::2, 1::3],
    "broadcast": np.broadcast_to(X[0], (3, 5)),
    "empty": X[:0],
    "large": np.arange(50_000, dtype=np.float32).reshape(-1, 5),
    "one output on the stack": np.arange(1000, dtype=np.float32).reshape(-1, 5),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_array_goes_in(pair, view):
    check_pair(pair, VIEWS[view], VIEWS[view] + 1)
    check_pair(pair, Producer(VIEWS[view]), Producer(VIEWS[view] + 1), np.from_dlpack)


def test_other_tensors_go_in(pair):
    check_pair(pair, OldProducer(X[::-1]), tvm_ffi.from_dlpack(X), np.from_dlpack)
    records = np.zeros((3, 5), [("flag", "u1"), ("value", "f4")])
    records["value"] = X
    check_pair(pair, records["value"], np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(3, 5))
    assert pair.run(types.MappingProxyType({"left": X, "right": X}))["sum"][2, 4] == 28


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefd", ml_dtypes.bfloat16])
def test_every_type_comes_back_bit_for_bit(dtype):
    size = np.dtype(dtype).itemsize
    x = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 9 * size, np.uint8).view(dtype)
    y = wootz.compile(models.identity(dtype, [9])).run({"x": x})["y"]
    assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_scalars_have_rank_0():
    model = wootz.compile(models.identity(np.int32, []))
    for x in (np.int32(7), np.array(7, np.int32)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.array(7, np.int32), strict=True)


@pytest.mark.parametrize(
    ("inputs", "error", "text"),
    [
        ({"left": X}, ValueError, r'expected the inputs \["left", "right"\], but got \["left"\]'),
        ({"left": X, "rite": X}, ValueError, r'but got \["left", "rite"\]'),
        ({"left": X, "right": X, 3: X}, ValueError, "expected the inputs"),
        ([X, X], TypeError, "expected a dict with the inputs"),
        ({"left": X, "right": X.astype(np.float64)}, TypeError, 'input "right": expected type f32, but got f64'),
        ({"left": X.astype(">f4"), "right": X}, TypeError, 'input "left": the element type >f4'),
        ({"left": X.astype(object), "right": X}, TypeError, 'input "left": the element type object'),
        ({"left": X.tolist(), "right": X}, TypeError, 'input "left": expected a numpy array .* but got list'),
        ({"left": X, "right": X[0]}, ValueError, 'input "right": expected rank 2'),
        ({"left": X, "right": X[:2]}, ValueError, "makes batch 3"),
    ],
)
def test_bad_inputs_are_refused_by_name(pair, inputs, error, text):
    with pytest.raises(error, match=text):
        pair.run(inputs)


def test_an_index_out_of_range_is_an_index_error(transformer):
    ids = np.array([[1, 1_000_000]])
    with pytest.raises(IndexError, match="1000000"):
        wootz.load(transformer).run({"input_ids": ids, "attention_mask": np.ones_like(ids)})


@pytest.mark.parametrize("rows", [1, 10_000])
def test_outputs_are_the_callers_own(sum_and_product, rows):
    model, x = wootz.load(sum_and_product), np.ones((rows, 5), np.float32)
    references = sys.getrefcount(x)
    first = model.run({"left": x, "right": Producer(x)})
    model.run({"left": x * 5, "right": x})
    del model
    gc.collect()
    first["product"][:] = 9
    assert (first["sum"] == 2).all() and (x == 1).all()
    assert sys.getrefcount(x) == references


def test_threads_share_a_model(pair):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check_pair(pair, *np.ones((2, rows, 5), np.float32) * rows), range(0, 4000, 10)))


def test_a_run_releases_the_gil(pair):
    x, go, seen = np.ones((400_000, 5), np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: seen.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread can now run only while this one has let go.
    try:
        other.start()
        go.set()
        assert any(pair.run({"left": x, "right": x}) and seen for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_package_imports_no_other_engine():
    code = "import sys, wootz; assert not {'onnx', 'onnxruntime', 'tvm_ffi'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
