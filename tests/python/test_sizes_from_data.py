"""Outputs whose shapes depend on data, through each way of calling a library from Python and C."""

import models
import numpy as np
import pytest
import tvm_ffi
from numpy.testing import assert_array_equal
from test_c import ROOT, VALGRIND, run
from test_libwootz_executions import build

import wootz

X, TRIPS = np.float32([0, 7, 0, -2, 3]), np.array(2)
EXPECTED = [np.float32([7, -2, 3]), np.float32([[8, -1, 4], [9, 0, 5]])]


@pytest.fixture(scope="module")
def sifting(compiled):
    return compiled(models.sifting(), "--target", "x86-64-v1")  # valgrind cannot run AVX-512.


def check(found, expected=EXPECTED):
    for array, wanted in zip(found, expected, strict=True):
        assert_array_equal(np.from_dlpack(array), wanted, strict=True)


@pytest.mark.parametrize("load", [tvm_ffi.load_module, wootz.load_module], ids=["tvm_ffi", "wootz"])
def test_both_forms_of_the_packed_call(sifting, load):
    main = load(sifting)["main"]
    check(main(X, TRIPS))
    check(main(0 * X, TRIPS), [np.empty(0, np.float32), np.empty((2, 0), np.float32)])
    outputs = [np.full_like(array, np.nan) for array in EXPECTED]
    main(X, TRIPS, *outputs)
    check(outputs)
    with pytest.raises(ValueError, match=r'"history": expected shape \[3, 3\], but got \[2, 3\]; the shape depends on'):
        main(X, np.array(3), *outputs)


def test_a_model_returns_arrays_of_any_size(sifting):
    model = wootz.load(sifting)
    assert [info.shape for info in model.outputs] == [(None,), (None, None)]
    for size, trips in [(5, 2), (3000, 100), (0, 3), (5, 0)]:
        x = np.arange(size, dtype=np.float32) % 3
        history = x[x != 0] + np.arange(1, trips + 1, dtype=np.float32)[:, None]
        check(model.run({"x": x, "trips": np.array(trips)}).values(), [x[x != 0], history])


@pytest.mark.parametrize("place", [wootz.load, wootz.Driver], ids=["here", "worker"])
def test_an_execution_reports_the_shapes_that_did_not_fit(sifting, place):
    execution, names = wootz.Execution(place(sifting)), ["kept", "history"]
    execution.bind_input("x", X)
    execution.bind_input("trips", TRIPS)
    for name in names:
        execution.bind_output(name, bytearray(4))
    for call, status in [(lambda: execution.output_shape(0), "NOT_YET_KNOWN"), (execution.run, "INSUFFICIENT_OUTPUT")]:
        with pytest.raises(wootz.ExecutionError) as caught:
            call()
        assert caught.value.status == wootz.Status[status]
    outputs = [np.empty(execution.output_shape(name), np.float32) for name in names]
    for name, array in zip(names, outputs):
        execution.bind_output(name, array)
    execution.run()
    check(outputs)


def test_a_c_host(sifting, tmp_path):
    run(*VALGRIND, build(ROOT / "tests/c/sizes_from_data.c", tmp_path, "libwootz.so"), sifting)
