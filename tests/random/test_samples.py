"""In each fast template, no bit of a sample's result depends on the run, the threads or the other samples."""

import numpy as np
import onnx
import pytest
from random_graphs.builder import Builder
from random_graphs.data import F32, I8, I32, U8
from random_graphs.generate import model_of
from random_graphs.recipes.products import attention_of, matmul_of
from random_graphs.sizes import Size


def batch(count):
    return Size((count,) * 3, is_dynamic=True)


def strassen(b):
    return matmul_of(b, b.input(F32, [batch(3), 81, 256]), b.weights(F32, [256, 256]))


def time_first(b):
    """The samples become the rows that Strassen's algorithm would pair."""
    x = b.transpose(b.map("Tanh", b.input(F32, [batch(90), 2, 256])), 1, 0, 2)
    return b.transpose(matmul_of(b, x, b.weights(F32, [256, 256])), 1, 0, 2)


def winograd(b):
    x = b.input(F32, [batch(3), 32, 13, 13])
    return b.node("Conv", [x, b.weights(F32, [32, 32, 3, 3])], x.shape, pads=[1] * 4)


def guarded_bytes(b):
    """Small codes take the saturating multiply, until a neighbour's large ones make the block fall back."""
    x = b.input(U8, [batch(5), 9, 128], lambda shape, _: b.arrays.integers(135, size=shape))
    weights = b.constant(b.arrays.integers(-128, 128, [128, 64]), I8)
    return b.nodes_of("MatMulInteger", [x, weights], [(I32, [*x.shape[:2], 64])])[0]


def attention(b):
    return attention_of(b, *(b.input(F32, [batch(3), 2, 37, 16]) for _ in range(3)))


def codes(b, rows=7):
    packed, scales = b.constant(b.arrays.integers(256, size=[256, 8, 16]), U8), b.weights(F32, [256, 8])
    x = b.input(F32, [batch(3), rows, 256])
    return b.node("com.microsoft.MatMulNBits", [x, packed, scales], x.shape, K=256, N=256, bits=4, block_size=32)


def raw_codes(b):
    return codes(b, rows=1)


@pytest.mark.parametrize("layer", [strassen, time_first, winograd, guarded_bytes, attention, codes, raw_codes])
@pytest.mark.parametrize("target", ["x86-64-v2", "native"])  # The first has no VNNI.
def test_a_sample_keeps_its_bits(wootz, layer, target):
    b = Builder(1)
    b.opset, b.most_elements = 17, 100_000
    wootz.load(model_of(b, [layer(b)]))
    kinds, inputs = wootz.compile(target, []), b.runs[0]
    assert ("winograd" in kinds) == (layer is winograd)
    [alone] = wootz.run(inputs, 1, "planned")
    assert np.isfinite(alone).all()
    for threads in [1, 2, 2, 3, 4, 7, 16]:
        assert wootz.run(inputs, threads, "planned")[0].tobytes() == alone.tobytes()
    for fill in [255, 0] if layer is guarded_bytes else [np.nan, np.inf, -1e30, 1e-30, 0]:
        others = {name: np.full_like(x, fill) for name, x in inputs.items() if len(x) == len(alone)}
        for name, x in others.items():
            x[1] = inputs[name][1]
        assert wootz.run(inputs | others, 2, "planned")[0][1].tobytes() == alone[1].tobytes()
    if layer in (strassen, raw_codes):
        wootz.compile(target, ["strict"])
        assert (wootz.run(inputs, 1, "planned")[0] != alone).any(), "the template was not used"


PRODUCT = "t = Transpose<perm = [1, 0, 2]>({0}) p = MatMul(t, w) {1} = Transpose<perm = [1, 0, 2]>(p)"
SAMPLES = "float[{batch}, 2, 256] x"
DETOURS = {
    "a scalar comes first": (f"float s, {SAMPLES}", "b = Mul(x, s) a = Tanh(b) " + PRODUCT.format("a", "y")),
    "after a branch": (
        f"{SAMPLES}, float s",
        "c = Cast<to = 9>(s) a = If<then_branch = f () => (u) { u = Tanh(x) }, else_branch = g () => (v) { v = Neg(x) }>(c) "
        + PRODUCT.format("a", "y"),
    ),
    "in a loop": (
        f"{SAMPLES}, float s",
        "n = Cast<to = 7>(s) y = Loop<body = f (i, c, a) => (c, z) { h = Tanh(a) "
        + PRODUCT.format("h", "z")
        + ' }>(n, "", x)',
    ),
}


@pytest.mark.parametrize("detour", DETOURS)
@pytest.mark.parametrize("size", ["N", "90"])
def test_samples_are_kept_apart_wherever_they_go(wootz, detour, size):
    (inputs, body), random = DETOURS[detour], np.random.default_rng(0)
    header = f'<ir_version: 9, opset_import: ["": 17]> main ({inputs.format(batch=size)}) => (y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((256, 256), np.float32), "w"))
    wootz.load(model)
    wootz.compile("native", [])
    x = random.standard_normal((90, 2, 256), np.float32)
    others = np.where(np.arange(90)[:, None, None] == 1, x, np.float32(1e-3))
    feeds = [{"x": it, "s": np.array(1, np.float32)} for it in (x, others)]
    first, second = (wootz.run({it.name: feed[it.name] for it in model.graph.input}, 1, "planned")[0] for feed in feeds)
    assert first[1].tobytes() == second[1].tobytes()
