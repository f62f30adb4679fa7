"""Fixtures that drive the program named by $WOOTZ, which `cargo xtask test` sets."""

import os
import subprocess

import models
import onnx
import pytest


@pytest.fixture(scope="session")
def wootz():
    def run(*arguments):
        done = subprocess.run([os.environ["WOOTZ"], *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def compiled(wootz, tmp_path_factory):
    """Compiles a model, and returns the library's path."""

    def build(model, *options):
        folder = tmp_path_factory.mktemp("model")
        onnx.save(model, folder / "model.onnx")
        wootz("compile", folder / "model.onnx", "-o", folder / "model.so", *options)
        return folder / "model.so"

    return build


@pytest.fixture(scope="session")
def digits(compiled):
    return compiled(onnx.load(models.DIGITS / "model.onnx"))


@pytest.fixture(scope="session")
def sum_and_product(compiled):
    return compiled(models.sum_and_product(), "--target", "x86-64-v1")  # valgrind cannot run AVX-512.


@pytest.fixture(scope="session")
def transformer(compiled):
    return compiled(models.transformer())
