"""Packed functions, objects, the registry and modules, from Python."""

import ctypes
import json
import struct
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import models
import numpy as np
import pytest
import tvm_ffi

import wootz
from wootz import te

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def clean_registry():
    before = set(wootz.list_global_func_names())
    yield
    for name in set(wootz.list_global_func_names()) - before:
        wootz.remove_global_func(name)


def packed(function):
    wootz.register_func("test.packed", function, replace=True)
    return wootz.get_global_func("test.packed")


def echo(value):
    return packed(lambda value: value)(value)


def throw(error):
    raise error


def test_the_registry():
    @wootz.register_func("test.add")
    def add(a, b):
        return a + b

    first = wootz.get_global_func("test.add")
    assert (add(1, 2), first(1, 2), first("a", "b")) == (3, 3, "ab")
    assert {"test.add", "wootz.te.compute"} <= set(wootz.list_global_func_names())
    with pytest.raises(ValueError, match='"test.add" is already registered'):
        wootz.register_func("test.add", max)
    with pytest.raises(ValueError, match='did you mean "test.add"'):
        wootz.get_global_func("test.ad")
    wootz.register_func("test.add", max, replace=True)
    assert wootz.get_global_func("test.add")(1, 2) == 2
    wootz.remove_global_func("test.add")
    assert "test.add" not in wootz.list_global_func_names() and first(1, 2) == 3
    with pytest.raises(ValueError, match="no function is registered"):
        wootz.remove_global_func("test.add")
    with pytest.raises(TypeError, match="expected a name"):
        wootz.register_func(add)
    with pytest.raises(TypeError, match="expected a callable"):
        wootz.register_func("test.three", 3)


PLAIN = [None, True, False, 0, -1, -(2**63), 2**63 - 1, 2**63, 2**64 - 1, 2.5, "", "seven77", "eight888", "a\0é😀" * 9]
PLAIN += [b"", b"\xff\0" * 9, np.dtype("f2"), np.dtype(ml_dtypes.bfloat16), wootz.Device(2, 1), [1, ["a", {"w": None}]]]


@pytest.mark.parametrize("value", PLAIN, ids=ascii)
def test_values_come_back_as_they_went(value):
    for back in (echo(value), wootz.load_json(wootz.save_json(value))):
        assert (type(back), back) == (type(value), value)


@pytest.mark.parametrize("bits", [1 << 63, 0x7FF8_0000_0000_0123, 0xFFF0 << 48, 1])
def test_floats_come_back_bit_for_bit(bits):
    assert struct.pack("d", echo(struct.unpack("d", struct.pack("Q", bits))[0])) == struct.pack("Q", bits)


def test_other_spellings_of_values():
    given = (np.uint64(2**64 - 1), np.float32(0.1), np.bool(True), np.float32, bytearray(b"x"), (1,))
    assert echo(given) == [2**64 - 1, float(np.float32(0.1)), True, np.dtype("f4"), b"x", [1]]
    assert echo(ctypes.c_void_p(0x1234)).value == 0x1234


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (2**64, OverflowError, "the int is out of range"),
        ([-(2**63) - 1], OverflowError, "the int is out of range"),
        ({1}, TypeError, "cannot be of type set"),
        ({1: 2}, TypeError, "key must be a string or an object"),
        (np.longdouble(1), TypeError, "float128 is not supported"),
        (np.datetime64(1, "ns"), TypeError, "datetime64.* is not supported"),
        (np.frombuffer(bytes(9), "f4", offset=1), ValueError, "not aligned"),
    ],
)
def test_what_does_not_fit_is_refused(value, error, text):
    with pytest.raises(error, match=f"^argument 1: .*{text}"):
        packed(lambda *_: None)(0, value)
    with pytest.raises(error, match=f"^the result: .*{text}"):
        packed(lambda: value)()


def test_sharing_is_kept_and_cycles_are_refused():
    doubled = [1]
    for _ in range(100):
        doubled = [doubled, doubled]
    for back in (echo(doubled), wootz.load_json(wootz.save_json(doubled))):
        is_shared = back[0] is back[1]
        assert is_shared
    cycle = []
    cycle.append({"self": cycle})
    with pytest.raises(ValueError, match="holds itself"):
        echo(cycle)


def test_functions_are_values():
    twice = packed(lambda function: lambda x: function(function(x)))
    assert isinstance(twice(abs), wootz.Function) and twice(lambda x: x * 3)(2) == 18
    assert echo(twice) == twice
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(twice(lambda x: x + 1), range(500))) == list(range(2, 502))


class Mine(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize("error", [ValueError("é"), KeyError("k"), Mine(1, 2), KeyboardInterrupt()], ids=ascii)
def test_an_exception_comes_back_as_itself(error):
    inner = packed(lambda: throw(error))
    with pytest.raises(type(error)) as caught:
        packed(lambda: inner())()
    assert caught.value is error and not hasattr(error, "__notes__")


def test_errors_from_rust_keep_their_kind():
    with pytest.raises(TypeError, match=r"argument 0: expected array<.*>, but \[1\] is a string"):
        wootz.get_global_func("wootz.te.placeholder")([1, "n"], "float32", "a")


def test_tensors_are_shared_and_released():
    base = X.copy()
    view, alive = base[::-1, ::2], weakref.ref(base)
    tensor = echo(view)
    assert (tensor.shape, tensor.dtype) == ((3, 2), np.float32)
    arrays = [
        np.from_dlpack(tensor),
        np.asarray(tensor),
        tensor.numpy(),
        np.from_dlpack(tvm_ffi.from_dlpack(echo(base))),
    ]
    assert [array.__array_interface__ for array in arrays[:3]] == [view.__array_interface__] * 3
    assert np.shares_memory(arrays[3], base) and not np.shares_memory(np.from_dlpack(tensor, copy=True), base)
    unused = tensor.__dlpack__()
    del base, view, tensor, arrays
    assert alive() is not None
    del unused
    assert alive() is None


def test_a_read_only_tensor_stays_so():
    tensor = echo(np.broadcast_to(X, (2, 3, 4)))
    for array in (np.from_dlpack(tensor), tensor.numpy()):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_objects_have_fields_and_are_saved():
    a = te.placeholder([te.var("n")], name="row")
    assert (a.type_key, a.name, a.fields()["name"]) == ("wootz.te.Tensor", "row", "row")
    assert echo(a).same_as(a) and echo({a: 1})[a] == 1 and not hasattr(a, "absent")
    first, second, data = wootz.load_json(wootz.save_json([a, a, X.T]))
    assert isinstance(first, te.Tensor) and first.same_as(second) and not first.same_as(a)
    np.testing.assert_array_equal(data, X.T)
    assert wootz.make_object(a.type_key, **{**a.fields(), "name": "column"}).name == "column"
    with pytest.raises(TypeError, match='there is no field "nane"'):
        wootz.make_object(a.type_key, nane="row")
    with pytest.raises(ValueError, match="no object type has the key"):
        wootz.load_json(wootz.save_json(a).replace(a.type_key, "test.Absent"))


def test_an_env_func_is_saved_by_name():
    wootz.register_func("test.step", lambda x: x + 1)
    saved = wootz.save_json({"step": wootz.get_env_func("test.step")})
    assert "test.step" in str(json.loads(saved))
    wootz.register_func("test.step", lambda x: x + 2, replace=True)
    step = wootz.load_json(saved)["step"]
    assert (step.name, step(1)) == ("test.step", 3)
    wootz.remove_global_func("test.step")
    with pytest.raises(ValueError, match='no function is registered as "test.step"'):
        wootz.load_json(saved)


def test_a_model_is_a_module(sum_and_product, tmp_path):
    module, x = wootz.load_module(sum_and_product), np.arange(10, dtype=np.float32).reshape(2, 5)
    assert "main" in module and "other" not in module and echo(module) == module
    np.testing.assert_array_equal(
        [np.from_dlpack(each) for each in module["main"](x, x[::-1])], [x + x[::-1], x * x[::-1]]
    )
    with pytest.raises(TypeError, match='input "right": expected type f32'):
        module.get_function("main")(x, x.astype("f8"))
    with pytest.raises(KeyError, match="other"):
        module["other"]
    with pytest.raises(FileNotFoundError):
        wootz.load_module(tmp_path / "absent.so")


@pytest.fixture(scope="module")
def c_callers(tmp_path_factory):
    """It reads errors with TVMFFIErrorMoveFromRaised, which the imported tvm_ffi supplies."""
    library = tmp_path_factory.mktemp("callers") / "callers.so"
    source, headers = Path(__file__).parents[1] / "c/python_callers.c", Path(tvm_ffi.__file__).parent / "include"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-I", headers, source, "-o", library], check=True)
    return wootz.load_module(library)


def test_errors_from_c_keep_their_kind(c_callers):
    with pytest.raises(ZeroDivisionError, match="^from C$"):
        c_callers["fail"]("ZeroDivisionError")
    with pytest.raises(wootz.Error, match="^from C$") as caught:
        c_callers["fail"]("DiskOnFireError")
    assert caught.value.kind == "DiskOnFireError"


def test_exceptions_reach_c_with_their_kind(c_callers):
    for error, kind, message in [(KeyError("k"), "KeyError", "k"), (Mine(1, 2), "Mine", "1 and 2")]:
        assert c_callers["error_of"](lambda error=error: throw(error)) == f"{kind}: {message}"


def test_a_tensor_that_c_lends_is_written_and_never_dangles(c_callers):
    kept = []

    def double(tensor):
        kept.append(np.from_dlpack(tensor))
        kept[0] *= 2

    for step in (1, 2):
        kept.clear()
        x = X.copy()
        c_callers["lend"](double, x[:, ::step])
        np.testing.assert_array_equal(x, X * np.where(np.arange(4) % step, 1, 2))
        assert not np.shares_memory(kept[0], x)


def test_weights_are_read_only_views(tmp_path):
    net = models.Net()
    table = net.random(9, 3)
    dense = net.MatMul(net.Gather(table, net.input("ids", ["n"], np.int64)), net.random(3, 40))
    model = wootz.compile(net.finish(net.Relu(dense, output="y")))
    model.save(tmp_path / "model.so")
    for weights in (model.weights, wootz.load_weights(tmp_path / "model.so")):
        assert list(weights) == list(dict(weights)) and len(weights) == 2 and "w0" in weights
        assert [weights.is_packed(name) for name in weights] == [False, True]
        assert np.shares_memory(weights["w0"], weights["w0"])
        np.testing.assert_equal(dict(weights.items()), dict(weights))
        np.testing.assert_equal(weights.values(), [weights.get(name) for name in weights])
        assert (weights.get("absent"), weights.get("absent", 7)) == (None, 7)
        with pytest.raises(KeyError, match="absent"):
            weights["absent"]
    with pytest.raises(TypeError, match="cannot list its functions"):
        list(wootz.load_module(tmp_path / "model.so"))
    array = model.weights["w0"]
    del model, weights
    np.testing.assert_array_equal(array, table, strict=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
