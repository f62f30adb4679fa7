"""Tensor expressions and custom operators, from Python."""

import operator

import numpy as np
import onnx
import pytest
from onnx import helper

import wootz
from wootz import te

RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 7), np.float32)


def close(actual, expected):
    np.testing.assert_allclose(np.from_dlpack(actual), expected, rtol=1e-5, atol=1e-5, strict=True)


def elementwise(formulas, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = [te.compute(arrays[0].shape, lambda i, f=f: f(*(each[i] for each in inputs))) for f in formulas]
    return te.build(inputs, outputs)(*arrays)


def test_a_matmul_takes_any_size_and_strides():
    n, depth = te.var("n"), te.var("depth")
    a, b, k = te.placeholder((n, depth), name="a"), te.placeholder((depth, 5), name="b"), te.reduce_axis(depth)
    product = te.compute((n, 5), lambda i, j: te.sum(a[i, k] * b[k, j], k))
    assert product.dtype == np.float32 and product.shape[1] == 5 and product.shape[0].same_as(n)
    matmul = te.build([a, b], product)
    for rows in (0, 1, 5):
        close(matmul(X[:rows], X.T), X[:rows] @ X.T)
    out = np.empty((5, 5), np.float32)
    assert matmul(X, X.T, out) is None
    close(out, X @ X.T)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        matmul(X, X.T, out)
    with pytest.raises(ValueError, match='input "b"'):
        matmul(X, X)
    assert "f32[n, 5]" in te.emit([a, b], product, "graph")


def test_float_operators_mean_what_numpys_do():
    x, y = np.abs(X[0]) + 0.5, X[1]
    binary = [getattr(operator, name) for name in "add sub mul truediv pow lt le gt ge eq ne".split()]
    formulas = binary + [lambda x, y, f=f: f(np.float32(2), x) for f in binary] + [lambda x, y: abs(-y) - 1]
    for actual, formula in zip(elementwise(formulas, x, y), formulas, strict=True):
        close(actual, formula(x, y))


def test_integer_and_logical_operators_mean_what_numpys_do():
    x, y = np.array([7, -7, 7, -7, 1], np.int32), np.array([2, 2, -2, -2, 1], np.int32)
    formulas = [operator.floordiv, operator.mod, lambda x, y: 9 // y - 9 % x, lambda x, y: x.astype("float32") / 2]
    formulas += [lambda x, y, f=f: ~f(x > 0, y > 0) for f in (operator.and_, operator.or_, operator.xor)]
    for actual, formula in zip(elementwise(formulas, x, y), formulas, strict=True):
        np.testing.assert_array_equal(np.from_dlpack(actual), formula(x, y), strict=True)


def test_functions_mean_what_numpys_do():
    x = np.abs(X[0]) * 3
    names = "abs ceil cos exp floor log round sin sqrt tanh".split()
    formulas = [lambda m, x, name=name: getattr(m, name)(x) for name in names]
    formulas += [lambda m, x: m.where(x > 1, m.maximum(x, 2.0), m.minimum(x, 0.5))]
    for actual, formula in zip(elementwise([lambda x, f=f: f(te, x) for f in formulas], x), formulas, strict=True):
        close(actual, formula(np, x))


def test_reductions_constants_and_rank_0():
    a, i, j = te.constant(X), te.reduce_axis(5), te.reduce_axis(7)
    scale = te.placeholder(())
    peak = te.compute((), lambda: te.max(a[i, j] * scale, [i, j]))
    lows = te.compute((7,), lambda j: te.min(a[i, j], i) - peak + j.astype(np.float32) + te.const(1, "float32"))
    actual = te.build([scale], [peak, lows])(np.array(2, np.float32))
    close(actual[0], np.array(2 * X.max()))
    close(actual[1], X.min(0) - 2 * X.max() + np.arange(1, 8, dtype=np.float32))


def test_a_saved_expression_builds():
    a = te.placeholder((te.var("n"), 7))
    a, doubled = wootz.load_json(wootz.save_json([a, te.compute(a.shape, lambda i, j: a[i, j] * 2)]))
    close(te.build([a], doubled)(X), X * 2)


def test_mistakes_are_refused():
    a, small = te.placeholder((4,)), te.placeholder((4,), "uint8")
    with pytest.raises(TypeError, match="no value until it runs"):
        te.compute((4,), lambda i: max(a[i], 0.0))
    with pytest.raises(TypeError, match="no value until it runs"):
        te.compute((4, 4), lambda i, j: 1.0 if i == j else 0.0)
    with pytest.raises(TypeError, match="div is not defined for i64"):
        te.compute((4,), lambda i: i / 2)
    with pytest.raises(TypeError, match="300 does not fit u8"):
        te.build([small], te.compute((4,), lambda i: small[i] + 300))
    with pytest.raises(TypeError, match="positional argument"):
        te.compute((4, 4), lambda i: a[i])
    with pytest.raises(TypeError, match="not iterable"):
        list(a)


def test_comparing_an_index_with_itself_gives_an_expression():
    flags = te.compute((2,), lambda i: (~(i == i)).astype("int64") * 10 + (~(i != i)).astype("int64"))
    assert np.from_dlpack(te.build([], flags)()).tolist() == [1, 1]
    for key in (te.var("n"), te.reduce_axis(2), te.placeholder((2,)), te.placeholder((), "int32")):
        assert isinstance(key == key, te.Expr) and not bool(key != key)
    n = te.var("n")
    assert {n: 1}[te.placeholder((n,)).shape[0]] == 1
    maybe_nan = te.placeholder((2,))[0]
    with pytest.raises(TypeError, match="no value until it runs"):
        bool(maybe_nan != maybe_nan)


def test_literals_are_rounded_only_to_the_type_that_they_meet():
    x = np.array([1.0, 3.0])
    cases = [
        (lambda x: te.where(x < 2, 0.1, 0.2).astype("float64"), np.array([0.1, 0.2])),
        (lambda x: te.where(x < 2, 16777217, 0.5).astype("float64"), np.array([16777217, 0.5])),
        (lambda x: x * -te.where(x < 2, 0.1, 2), np.array([-0.1, -6.0])),
        (lambda x: (x - x) + te.sqrt(2.0), np.full(2, np.sqrt(2.0))),
        (lambda x: te.where(x < 2, 0.1, 0.2), np.array([0.1, 0.2], np.float32)),
        (lambda x: te.where(x < 2, 1.5, 2.5).astype("int32"), np.array([1, 2], np.int32)),
        (lambda x: (te.where(x < 2, 7, 9) // 2).astype("float32"), np.array([3, 4], np.float32)),
        (lambda x: te.where(x < 2, 1.0, 1 + 1e-12) > 1, np.array([False, True])),
        (lambda x: np.float64(0.1), np.full(2, 0.1)),
        (lambda x: te.where(x < 2, np.uint8(1), 2), np.array([1, 2], np.uint8)),
    ]
    for actual, (_, expected) in zip(elementwise([formula for formula, _ in cases], x), cases, strict=True):
        np.testing.assert_array_equal(np.from_dlpack(actual), expected, strict=True)


def test_a_long_shared_expression_of_literals_gets_its_type():
    value = te.sqrt(2.0)
    for _ in range(20_000):
        value = te.maximum(value, value)
    assert (value * np.float64(1)).dtype == np.float64


def test_a_literal_that_would_change_is_refused():
    for value, dtype in [(16777217, "float32"), (1e-50, "float32"), (2049, "float16"), (70000, "float16")]:
        with pytest.raises(TypeError, match=f"{value} does not fit"):
            te.const(value, dtype)
    with pytest.raises(TypeError, match="300 does not fit u8"):
        te.compute((2,), lambda i: i.astype("uint8") + te.where(i > 0, 300, 1))
    with pytest.raises(TypeError, match="got f32 and f64"):
        te.compute((2,), lambda i: i.astype("float32") * np.float64(0.1))


def test_namesakes_are_told_apart():
    a, b = te.placeholder((te.var("n"),)), te.placeholder((te.var("n"),))
    for inputs in ([a, b], [a]):
        with pytest.raises(ValueError, match='two different sizes are named "n"'):
            te.build(inputs, te.compute(b.shape, lambda i: 1.0))
    a, b = te.placeholder((7,)), te.placeholder((7,))
    with pytest.raises(ValueError, match='input "placeholder 1"'):
        te.build([a, b], te.compute((7,), lambda i: a[i] + b[i]))(X[0], X[0, :3])


def test_a_shape_may_be_an_array():
    assert te.placeholder(np.array([2, 3])).shape == (2, 3)


def custom_model(op_type, domain="test", **attributes):
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node(op_type, ["negated"], ["custom"], "mine", domain=domain, **attributes),
        helper.make_node("Neg", ["custom"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 7]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("test", 1)]
    return helper.make_model(helper.make_graph(nodes, "custom", [x], [y]), opset_imports=opsets, ir_version=8)


@pytest.fixture(autouse=True)
def no_operators_left(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    before = set(wootz.list_global_func_names())
    yield
    for name in set(wootz.list_global_func_names()) - before:
        wootz.remove_global_func(name)


def test_a_compiled_operator_needs_nothing_afterwards(tmp_path):
    @wootz.register_op("test", "Shift")
    def shift(x, by):
        return te.compute(x.shape, lambda i, j: x[i, j] + by)

    with pytest.raises(ValueError, match="already registered"):
        wootz.register_op("test", "Shift", shift)
    wootz.compile(custom_model("Shift", by=0.5)).save(tmp_path / "model.so")
    with pytest.raises(TypeError, match="unexpected keyword argument 'step'") as caught:
        wootz.compile(custom_model("Shift", step=1))
    assert 'node "mine"' in caught.value.__notes__[0]
    wootz.remove_op("test", "Shift")
    close(wootz.load(tmp_path / "model.so").run({"x": X})["y"], X - 0.5)
    with pytest.raises(wootz.Error, match="unsupported operators"):
        wootz.compile(custom_model("Shift", by=0.5))


@pytest.mark.parametrize(("domain", "op_type"), [("test", "Scale"), ("", "Relu")])
def test_the_cache_never_holds_an_operators_old_meaning(domain, op_type):
    for factor in (2.0, 3.0):
        wootz.register_op(domain, op_type, lambda x, f=factor: te.compute(x.shape, lambda *i: x[i] * f), replace=True)
        close(wootz.InferenceSession(custom_model(op_type, domain)).run(None, {"x": X})[0], X * factor)


def register_external(run):
    wootz.register_external_op("test", "Sort", shape=lambda x: te.placeholder(x.shape, x.dtype), run=run, replace=True)


def test_an_external_operator_is_found_at_load(tmp_path):
    register_external(lambda x, out: np.copyto(out, np.sort(x)))
    model = wootz.compile(custom_model("Sort"))
    model.save(tmp_path / "model.so")
    wootz.remove_op("test", "Sort")
    for rows in (0, 5):
        close(model.run({"x": X[:rows, ::-1]})["y"], -np.sort(-X[:rows]))
    with pytest.raises(wootz.Error, match="wootz.onnx.run.test.Sort"):
        wootz.load(tmp_path / "model.so")
    register_external(lambda x, out: np.add(x, 1, out=out))
    close(wootz.load(tmp_path / "model.so").run({"x": X})["y"], X - 1)
    close(wootz.load_module(tmp_path / "model.so")["main"](X), X - 1)


@pytest.mark.parametrize(
    ("run", "error", "text"),
    [
        (lambda x, out: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda x, out: x.sort(), ValueError, "read-only"),
        (lambda x, out: np.sort(x), TypeError, "must fill its outputs"),
    ],
)
def test_an_external_operators_exception_reaches_the_caller(run, error, text):
    register_external(run)
    with pytest.raises(error, match=text):
        wootz.compile(custom_model("Sort")).run({"x": X})
