"""A compiled library under tvm-ffi's own loader."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import models
import numpy as np
import pytest
import tvm_ffi
import tvm_ffi.libinfo
from numpy.testing import assert_array_equal
from test_c import run


def grid(*shape, dtype=np.float32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


@pytest.fixture(scope="module")
def pair(sum_and_product):
    return tvm_ffi.load_module(sum_and_product).main


def test_both_call_forms_give_one_output(digits):
    main, image = tvm_ffi.load_module(digits).main, np.load(models.DIGITS / "seven.npy")
    returned = main(image)
    assert isinstance(returned, tvm_ffi.Tensor)
    written = np.full((1, 10), np.nan, np.float32)
    assert main(image, written) is None
    assert_array_equal(np.from_dlpack(returned), written)
    assert written.argmax() == 7


@pytest.mark.parametrize("batch", [0, 1, 2, 37])
def test_both_call_forms_give_several_outputs(pair, batch):
    left, right = grid(batch, 5), grid(batch, 5) - 3
    returned = pair(left, right)
    assert isinstance(returned, tvm_ffi.Array)
    written = np.full((2, batch, 5), np.nan, np.float32)
    pair(left, right, *written)
    for outputs in ([np.from_dlpack(output) for output in returned], written):
        assert_array_equal(outputs, np.stack([left + right, left * right]), strict=True)


@pytest.mark.parametrize(
    "view",
    [
        grid(5, 4).T,
        grid(8, 15)[::2, ::3],
        grid(4, 5)[::-1, ::-1],
        np.lib.stride_tricks.as_strided(grid(5), (4, 5), (0, 4)),
        grid(21)[1:].reshape(4, 5),
    ],
    ids=["transposed", "stepped", "reversed", "broadcast", "barely aligned"],
)
def test_an_input_may_be_any_view(pair, view):
    total, _ = pair(view, grid(4, 5))
    assert_array_equal(np.from_dlpack(total), view + grid(4, 5))


def test_a_result_outlives_its_array_and_later_calls(sum_and_product):
    module = tvm_ffi.load_module(sum_and_product)
    total = np.from_dlpack(module.main(grid(3, 5), grid(3, 5))[0])
    module.main(-grid(3, 5), -grid(3, 5))
    del module
    gc.collect()
    assert_array_equal(total, 2 * grid(3, 5))


@pytest.mark.parametrize(
    ("arguments", "kind", "named"),
    [
        ([grid(2, 5)], TypeError, "right"),
        ([grid(2, 5)] * 3, TypeError, "right"),
        ([grid(2, 5), 1.5], TypeError, "right"),
        ([grid(2, 5), "text"], TypeError, "right"),
        ([grid(2, 5), grid(2, 5, dtype=np.float64)], TypeError, "right"),
        ([grid(10), grid(2, 5)], ValueError, "left"),
        ([grid(2, 6), grid(2, 5)], ValueError, "left"),
        ([grid(2, 5), grid(3, 5)], ValueError, "right"),
        ([grid(2, 5), grid(2, 5), grid(2, 5), grid(3, 5)], ValueError, "product"),
        ([grid(2, 5), grid(2, 5), grid(2, 5, dtype=np.int32), grid(2, 5)], TypeError, "sum"),
    ],
)
def test_a_bad_argument_raises_an_error_that_names_it(pair, arguments, kind, named):
    with pytest.raises(kind, match=named):
        pair(*arguments)
    assert_array_equal(np.from_dlpack(pair(grid(1, 5), grid(1, 5))[0]), 2 * grid(1, 5))


@pytest.mark.parametrize("token", [1_000_000, models.VOCABULARY, -models.VOCABULARY - 1, 2**32, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_raises_an_error_that_names_the_input(transformer, token):
    with pytest.raises(IndexError, match="input_ids"):
        tvm_ffi.load_module(transformer).main(np.array([[1, token, 2]]), np.ones((1, 3), np.int64))


def test_a_sequence_longer_than_the_position_table_is_refused(transformer):
    ones = np.ones((1, models.POSITIONS + 1), np.int64)
    with pytest.raises(ValueError):
        tvm_ffi.load_module(transformer).main(ones, ones)


@pytest.mark.parametrize("shape", [(0, 7), (2, 0), (0, 0)])
def test_an_empty_batch_or_sequence_gives_an_empty_result(compiled, shape):
    net = models.Net()
    tokens = net.Gather(net.random(9, 4), net.input("ids", ["batch", "sequence"], np.int64))
    library = compiled(net.finish(net.Softmax(net.MatMul(tokens, net.random(4, 3)))))
    assert tvm_ffi.load_module(library).main(np.zeros(shape, np.int64)).shape == (*shape, 3)


def test_threads_may_call_at_once(transformer):
    main = tvm_ffi.load_module(transformer).main

    def encode(length):
        return np.from_dlpack(main(grid(1, length, dtype=np.int64), np.ones((1, length), np.int64)))

    lengths = [*range(1, models.POSITIONS)] * 4
    with ThreadPoolExecutor(8) as pool:
        for length, together in zip(lengths, list(pool.map(encode, lengths)), strict=True):
            assert_array_equal(together, encode(length))


def test_an_error_reaches_a_tvm_ffi_that_was_loaded_late_and_locally(sum_and_product):
    code = """if True:
        import ctypes, sys
        fail, error = ctypes.CDLL(sys.argv[1])["__tvm_ffi_main"], ctypes.c_void_p()
        assert fail(None, None, 0, None) == -1
        theirs = ctypes.CDLL(sys.argv[2], ctypes.RTLD_LOCAL)
        assert fail(None, None, 0, None) == -1
        theirs.TVMFFIErrorMoveFromRaised(ctypes.byref(error))
        assert error.value
    """
    run(sys.executable, "-c", code, sum_and_product, tvm_ffi.libinfo.find_libtvm_ffi())
