"""Libraries on CPUs and with a C library that this machine does not have. `cargo xtask test emulated` sets $WOOTZ."""

import functools
import subprocess

import models
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from library import Refused, compile_model, poisoned_like
from machines import MACHINES, Machine
from onnxruntime import quantization
from race import QUANTISED_TOLERANCE, relative_error

# Each target, and the machines that run it.
FAMILIES = {"aarch64": ["cortex-a53", "neoverse-n1"], "x86-64": ["nehalem", "haswell", "musl"]}
PAIRS = [(target, machine) for target, machines in FAMILIES.items() for machine in machines]
FLOAT_TOLERANCE = 1e-4  # As a share of an output's largest magnitude.
RANDOM = np.random.default_rng(1)
IMAGES = {"image": RANDOM.standard_normal((2, 3, 45, 38), np.float32)}
SENTENCES = {
    "input_ids": RANDOM.integers(0, models.VOCABULARY, (3, 33)),
    "attention_mask": (np.arange(33) < np.array([[33], [1], [20]])).astype(np.int64),
}


def codes(dtype, *shape):
    """Half of them lie at the ends of the range, where a multiply would saturate or a correction overflow."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return RANDOM.integers(2 * low - high // 2, high + high // 2, shape).clip(low, high).astype(dtype)


def cnn(path):
    onnx.save(models.cnn(), path)
    return IMAGES, None


def transformer(path):
    onnx.save(models.transformer(), path)
    return SENTENCES, None


def quantised_cnn(path):
    class Calibration(quantization.CalibrationDataReader):
        remaining = iter([IMAGES])

        def get_next(self):
            return next(self.remaining, None)

    cnn(source := path.with_name("float.onnx"))
    quantization.quantize_static(source, path, Calibration(), activation_type=quantization.QuantType.QUInt8)
    return IMAGES, QUANTISED_TOLERANCE["QuantizeLinear"]


def byte_products(path):
    """Sums in several slices, ragged tiles, an operand that is no weight, and a filter that suits Winograd."""
    net = models.Net()
    feeds = {"rows": codes(np.uint8, 23, 1701), "right": codes(np.int8, 1701, 5), "image": codes(np.uint8, 1, 32, 9, 9)}
    rows, right, image = (net.input(name, x.shape, x.dtype) for name, x in feeds.items())
    products = [net.MatMulInteger(rows, codes(np.int8, 1701, 37)), net.MatMulInteger(rows, right)]
    onnx.save(net.finish(*products, net.ConvInteger(image, codes(np.int8, 40, 32, 3, 3), pads=[1] * 4)), path)
    return feeds, 0


def libm_calls(path):
    net = models.Net()
    x = net.input("x", [7], np.float64)
    onnx.save(net.finish(net.Exp(x), net.Pow(x, x), net.Sin(x), net.Mod(x, np.array([0.3]), fmod=1)), path)
    return {"x": np.linspace(0.5, 3, 7)}, 1e-14


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return {name: Machine.build(name, folder) for name in MACHINES}


@pytest.fixture(scope="module", params=[cnn, transformer, quantised_cnn, byte_products, libm_calls])
def case(request, tmp_path_factory):
    """A function that compiles the model for a target, the inputs, the outputs, and the limit of the error's norm."""
    model = tmp_path_factory.mktemp("model") / "model.onnx"
    feeds, norm_tolerance = request.param(model)
    if norm_tolerance == 0:
        expected = onnx.reference.ReferenceEvaluator(str(model)).run(None, feeds)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        expected = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)
    return functools.cache(functools.partial(compiled, model)), list(feeds.values()), expected, norm_tolerance


def compiled(model, target, *options):
    compile_model(model, library := model.with_name(f"{target}.so"), ["--target", target, *options])
    return library


@pytest.mark.parametrize(("target", "machine"), PAIRS)
def test_models_agree_with_the_reference(case, target, machine, machines, monkeypatch):
    monkeypatch.setenv("WOOTZ_NUM_THREADS", "3")
    library_for, inputs, expected, norm_tolerance = case
    actual = machines[machine].run(library_for(target), inputs, [poisoned_like(y) for y in expected])
    limit = FLOAT_TOLERANCE if norm_tolerance is None else norm_tolerance
    assert relative_error(actual, expected, by_norm=norm_tolerance is not None) <= limit


@pytest.fixture
def multiply(machines, tmp_path):
    def run(machine, factor, *how):
        onnx.save(models.sum_and_product(), tmp_path / "model.onnx")
        x = np.full((1, 5), factor, np.float32)
        return machines[machine].run(compiled(tmp_path / "model.onnx", *how), [x, x], [poisoned_like(x)] * 2)[1]

    return run


@pytest.mark.parametrize(
    ("target", "able", "unable", "missing"),
    [
        ("x86-64-v3", "haswell", "nehalem", "avx, avx2, fma, f16c, bmi, bmi2, lzcnt, movbe, xsave"),
        ("aarch64+dotprod", "neoverse-n1", "cortex-a53", "dotprod"),
    ],
)
def test_a_lesser_cpu_is_told_what_it_lacks(multiply, target, able, unable, missing):
    assert (multiply(able, 3, target) == 9).all()
    with pytest.raises(Refused) as refusal:
        multiply(unable, 3, target)
    assert f"this CPU lacks {missing}, which a model compiled for {target} needs" in str(refusal.value)


def test_aarch64_flushes_subnormal_numbers_unless_math_is_strict(multiply):
    assert (multiply("cortex-a53", 2.0**-70, "aarch64") == 0).all()
    assert (multiply("cortex-a53", 2.0**-70, "aarch64", "--strict-math") == 2.0**-140).all()


@pytest.mark.parametrize(("output", "options"), [("model.a", []), ("model.o", ["--freestanding"])])
def test_a_linked_aarch64_model_runs_with_and_without_dot_products(output, options, tmp_path):
    net, weights = models.Net(), codes(np.int8, 64, 16)
    onnx.save(net.finish(net.MatMulInteger(net.input("x", [8, 64], np.uint8), weights)), tmp_path / "model.onnx")
    compile_model(tmp_path / "model.onnx", tmp_path / output, ["--target", "aarch64", *options])
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        _Alignas(64) char workspace[1 << 20];
        int main(void) {{
            uint8_t x[8 * 64];
            int32_t y[8 * 16];
            for (int at = 0; at < 8 * 64; at++) x[at] = at;
            return model_run({"workspace, sizeof workspace, " if options else ""}x, y) || !fwrite(y, sizeof y, 1, stdout);
        }}""")
    expected = np.arange(8 * 64).astype(np.uint8).reshape(8, 64).astype(np.int32) @ weights
    for compiler, emulator, cpu in (MACHINES[name] for name in FAMILIES["aarch64"]):
        subprocess.run([compiler, "main.c", output, "-o", "main"], cwd=tmp_path, check=True)
        printed = subprocess.check_output([*emulator.split(), *cpu.split(), tmp_path / "main"])
        assert printed == expected.tobytes()
