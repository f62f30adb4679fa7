"""Whole models, compiled once and held against onnxruntime at several sizes."""

import models
import numpy as np
import onnxruntime
import pytest
import tvm_ffi

# x86-64-v1 runs everywhere, and has the narrowest vectors.
OPTIONS = [(), ("--strict-math",), ("--target", "x86-64-v1")]
TOLERANCE = 1e-4  # As a share of an output's largest magnitude.


def check(library, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(library.with_suffix(".onnx"), options, ["CPUExecutionProvider"])
    expected = session.run(None, inputs)
    actual = [np.full_like(output, np.nan) for output in expected]
    tvm_ffi.load_module(library).main(*inputs.values(), *actual)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max(), equal_nan=False)


@pytest.fixture(scope="module", params=OPTIONS, ids=" ".join)
def cnn(compiled, request):
    return compiled(models.cnn(), *request.param)


@pytest.fixture(scope="module", params=OPTIONS, ids=" ".join)
def encoder(compiled, request):
    return compiled(models.transformer(), *request.param)


def images(batch, height, width):
    return {"image": np.random.default_rng(1).standard_normal((batch, 3, height, width), np.float32)}


def sentences(batch, length):
    rng = np.random.default_rng(1)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"input_ids": rng.integers(0, models.VOCABULARY, (batch, length)), "attention_mask": mask.astype(np.int64)}


@pytest.mark.parametrize("size", [(1, 32, 32), (1, 1, 1), (2, 64, 64), (3, 45, 19), (9, 8, 77)], ids=str)
def test_cnn(cnn, size):
    check(cnn, images(*size))


@pytest.mark.parametrize("size", [(1, 1), (1, 16), (2, 7), (5, 33), (8, models.POSITIONS)], ids=str)
def test_transformer(encoder, size):
    check(encoder, sentences(*size))


def test_cnn_with_a_pinned_shape(compiled):
    check(compiled(models.cnn(), "--shape", "image=2x3x56x56"), images(2, 56, 56))


def test_transformer_with_a_pinned_length(compiled):
    check(compiled(models.transformer(), "--dim", "sequence=17"), sentences(3, 17))


def test_an_empty_batch_gives_empty_outputs(cnn, encoder):
    logits, features = tvm_ffi.load_module(cnn).main(*images(0, 32, 32).values())
    assert (logits.shape, features.shape) == ((0, 11), (0, 36, 4, 4))
    assert tvm_ffi.load_module(encoder).main(*sentences(0, 5).values()).shape == (0, 5, 24)
