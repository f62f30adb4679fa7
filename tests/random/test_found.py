"""The smallest case of each fault that random graphs have found, at every vector width that this CPU has."""

import numpy as np
import pytest
from random_graphs.builder import Builder
from random_graphs.case import Case
from random_graphs.data import F32, F64, I8, I16, I32, I64
from random_graphs.generate import model_of
from random_graphs.judge import judge
from random_graphs.sizes import Size


def dynamic(size):
    return Size((size,) * 3, is_dynamic=True)


# The length is fixed only by the constant that it is broadcast with, so the last lane is loaded with a mask.
ROWS = [4, dynamic(257)]


def lone_last_code(b):
    """LLVM stored one narrowed lane at its former width, over the start of the next row."""
    x = b.input(F32, ROWS)
    scaled = b.map("Mul", x, b.weights(F32, [257]))
    return b.nodes_of("QuantizeLinear", [scaled, b.constant(0.03, F32), b.constant(-128, I8)], [(I8, x.shape)])


def lone_last_integers(b):
    rows = [(b.input(wide, ROWS), narrow) for wide, narrow in [(I32, I8), (I32, I16), (I64, I32)]]
    return [b.cast(b.map("Mul", x, b.constant(range(257), x.dtype)), narrow) for x, narrow in rows]


def register_wholly_masked_off(b):
    """LLVM read it with no mask."""
    x = b.input(F64, [8, 4])
    return [b.node("CumSum", [x, b.integers(0)], x.shape, exclusive=1, reverse=1)]


def load_with_the_mask_of_its_sum(b):
    """LLVM folded it into the multiply-add, and took it out again with no mask."""
    x, y = b.input(F32, [1, 5, 1, 1]), b.input(F32, [1, dynamic(5), 1, dynamic(13)])
    return [b.map("Add", b.node("MatMul", [x, y], y.shape), x)]


def short_run_of_zeros(b):
    """The padding's stand-in was written in whole vectors, past its stated size."""
    inputs = [b.input(F32, [31, 4, 1]), b.weights(F32, [4, 2, 3])]
    given = {"dilations": [2], "output_padding": [2], "pads": [1, 0], "strides": [3]}
    return [b.node("ConvTranspose", inputs, [31, 8, 6], group=4, **given)]


@pytest.mark.parametrize(
    "fault",
    [lone_last_code, lone_last_integers, register_wholly_masked_off, load_with_the_mask_of_its_sum, short_run_of_zeros],
)
def test_it_stays_mended(wootz, fault):
    b = Builder(0)
    b.opset = 19
    model = model_of(b, fault(b))
    for target in [name for name, runs in wootz.targets().items() if runs and "+" not in name]:
        verdict = judge(wootz, Case(model, b.runs[:1], target, ["fenced"], [2, 3]))
        assert (verdict.finding, verdict.refusal, verdict.abstention) == (None, None, None), target


@pytest.mark.parametrize(("dtype", "rows"), [(F32, [dynamic(131)]), (F64, [])])
def test_strict_math_gives_the_same_nan_on_any_number_of_threads(wootz, dtype, rows):
    """Tiles of different heights, and the copies of an unrolled loop, kept different ones of two NaNs."""
    b = Builder(0)
    b.most_elements = 100_000

    def with_nans(shape, _):
        return b.arrays.choice([1, np.nan, -np.nan], shape)

    x, y = b.input(dtype, [*rows, 16], with_nans), b.input(dtype, [16, 32], with_nans)
    wootz.load(model_of(b, [b.node("MatMul", [x, y], [*rows, 32])]))
    wootz.compile("native", ["strict"])
    results = np.stack([wootz.run(b.runs[0], threads, "planned")[0] for threads in (1, 2, 4, 7)])
    assert np.isnan(results).any() and len({it.tobytes() for it in results[np.isnan(results)]}) == 1
