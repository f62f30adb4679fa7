"""Key/value caches that are updated in place, as docs/caches.md binds them."""

import re
from pathlib import Path

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wootz

ROOT = Path(__file__).parents[2]
SHAPE = (1, 2, 200, 8)


@pytest.fixture(scope="module")
def model():
    return wootz.compile(models.attention_step())


def decode(model, execution, cache, bind_caches):
    """Holds each step against a plain call, which copies."""
    rng, past = np.random.default_rng(0), 0
    expected, y = np.zeros((1, 2, 0, 8), np.float32), np.zeros((1, 2, 2, 8), np.float32)
    cache[...] = np.nan
    execution.bind_output("y", y)
    for new in [3, 1, 1, 150, 1]:
        rows, queries = (rng.standard_normal((1, 2, count, 8), np.float32) for count in (new, 2))
        execution.bind_input("new", rows)
        execution.bind_input("queries", queries)
        bind_caches(past, new)
        execution.run()
        result, expected = model.run({"past": expected, "new": rows, "queries": queries}).values()
        past += new
        assert_array_equal(y, result)
        assert_array_equal(cache[:, :, :past], expected)
        assert np.isnan(cache[:, :, past:]).all()


def test_the_documented_example(model):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/caches.md").read_text(), re.DOTALL)
    names = {"wootz": wootz, "np": np, "model": model, "heads": 2, "capacity": 200, "size": 8}
    exec(example, names)
    assert [output.cache for output in model.outputs] == [None, ("past", 2)]
    decode(model, names["execution"], *names["caches"].values(), names["bind_caches"])


@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize("in_pool", [False, True])
def test_arrays_and_pools_here_and_in_a_worker(model, in_worker, in_pool):
    execution, cache = wootz.Execution(wootz.Driver(model) if in_worker else model), np.zeros(SHAPE, np.float32)
    if in_pool:
        cache = wootz.Memory.anonymous(cache.nbytes).numpy("float32", SHAPE)

    def bind_caches(past, new):
        execution.bind_input("past", cache[:, :, :past])
        execution.bind_output("present", cache[:, :, : past + new])

    decode(model, execution, cache, bind_caches)
    with pytest.raises(wootz.ExecutionError, match='overlap the .* of input "past"') as caught:
        execution.bind_output("y", cache[:, :, :2])
    assert caught.value.status is wootz.Status.OVERLAP
