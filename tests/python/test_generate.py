"""The decoder of examples/generate, on a small model of the same form. tests/generate has the real one."""

import models
import numpy as np
import onnxruntime
import pytest
from decoder import PIECE, Decoder
from greedy import PeerDecoder

import wootz

VOCABULARY, CAPACITY, GROUPS, SHARERS, HEAD = 97, 256, 2, 3, 8


def causal_model():
    """Two layers of attention with grouped heads, a cache, and tied embeddings."""
    net, width = models.Net(), GROUPS * SHARERS * HEAD
    ids, positions = (net.input(name, ["batch", "new"], np.int64) for name in ("input_ids", "position_ids"))
    mask = net.input("attention_mask", ["batch", "total"], np.int64)
    embedding = net.name_of(net.random(VOCABULARY, width))
    x = net.Add(net.Gather(embedding, ids), net.Gather(net.random(CAPACITY, width), positions))
    counts = net.Unsqueeze(net.CumSum(mask, np.int64(1)), [1, 2, 3])
    bias = net.Where(net.Greater(net.Sub(counts, np.int64(1)), net.Unsqueeze(positions, [1, 2, 4])), -1e9, 0.0)

    def linear(x, outputs):
        return net.MatMul(x, net.random(width, outputs, scale=2 * width**-0.5))

    outputs = []
    for layer in range(2):
        y, caches = net.LayerNormalization(x, np.ones(width, np.float32)), []
        for kind in ("key", "value"):
            past = net.input(f"past_key_values.{layer}.{kind}", ["batch", GROUPS, "past", HEAD])
            new = net.Transpose(net.Reshape(linear(y, GROUPS * HEAD), [0, 0, GROUPS, HEAD]), perm=[0, 2, 1, 3])
            outputs.append(net.Concat(past, new, axis=2, output=f"present.{layer}.{kind}"))
            caches.append(net.Unsqueeze(outputs[-1], [2]))
        query = net.Transpose(net.Reshape(linear(y, width), [0, 0, GROUPS, SHARERS, HEAD]), perm=[0, 2, 3, 1, 4])
        scores = net.Div(net.MatMul(query, net.Transpose(caches[0], perm=[0, 1, 2, 4, 3])), HEAD**0.5)
        mixed = net.Transpose(net.MatMul(net.Softmax(net.Add(scores, bias)), caches[1]), perm=[0, 3, 1, 2, 4])
        x = net.Add(x, linear(net.Reshape(mixed, [0, 0, width]), width))
    logits = net.MatMul(net.Tanh(linear(x, width)), net.Transpose(embedding), output="logits")
    return net.finish(logits, *outputs).SerializeToString()


@pytest.fixture(scope="module")
def engines():
    model = causal_model()
    return wootz.compile(model), onnxruntime.InferenceSession(model)


@pytest.mark.parametrize("length", [1, 9, PIECE + 5])
def test_64_greedy_tokens_and_the_cache_are_onnxruntimes(engines, length):
    prompt = np.random.default_rng(length).integers(0, VOCABULARY, length).tolist()
    ours, peer = Decoder(engines[0], CAPACITY), PeerDecoder(engines[1])
    tokens = list(ours.greedy(prompt, 64))
    assert tokens == peer.greedy(prompt, 64) and len(set(tokens)) > 10
    for name, _, cache in ours.caches:
        np.testing.assert_allclose(cache[:, :, : ours.length], peer.past[name], atol=1e-4)
        assert not cache[:, :, ours.length :].any()


def test_a_full_cache_is_refused(engines):
    decoder = Decoder(engines[0], 4)
    decoder.read([1, 2, 3])
    with pytest.raises(ValueError, match="cannot append 2 tokens to 3, with room for 4"):
        decoder.read([4, 5])
