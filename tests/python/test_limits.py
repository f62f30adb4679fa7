"""Models that ask for too much, compiled under a 1 GB cap on memory."""

import os

import excessive
import pytest


@pytest.mark.parametrize("name", excessive.REFUSED)
def test_a_model_past_a_limit_is_refused_by_its_cause(tmp_path, name):
    make, cause = excessive.REFUSED[name]
    done = excessive.compile_capped(os.environ["WOOTZ"], make(), tmp_path / "model.so")
    assert done.returncode == 1 and cause in done.stderr, done.stderr


@pytest.mark.parametrize("name", excessive.NOT_FOLDED)
def test_a_huge_tensor_is_left_to_the_run(tmp_path, name):
    done = excessive.compile_capped(os.environ["WOOTZ"], excessive.NOT_FOLDED[name](), tmp_path / "model.so")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model.so").stat().st_size < 1 << 20
