"""Times a small model from Python, where the cost of the call itself decides, against onnxruntime.

The engines take turns in one process, so that a change in the machine's speed reaches all of them. Each time is the
median over the turns, and includes making the dict of inputs. Their results are compared first.
"""

import argparse
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import wootz

WIDTH = 64
TURN_SECONDS = 0.01

PEER = "onnxruntime run"
CALLS = {
    PEER: "peer.run(None, {name: x})",
    "wootz Model.run": "model.run({name: x})",
    "wootz InferenceSession.run": "session.run(None, {name: x})",
}


def tiny_mlp() -> bytes:
    """The zoo's tiny-mlp, without torch: three dense layers of 64 with ReLU between them."""
    rng = np.random.default_rng(0)
    nodes, weights, x = [], [], "input"
    for layer in range(3):
        for name, shape in [(f"w{layer}", (WIDTH, WIDTH)), (f"b{layer}", (WIDTH,))]:
            weights.append(numpy_helper.from_array(rng.uniform(-0.125, 0.125, shape).astype(np.float32), name))
        dense = "output" if layer == 2 else f"dense{layer}"
        nodes.append(helper.make_node("Gemm", [x, f"w{layer}", f"b{layer}"], [dense], transB=1))
        if layer < 2:
            nodes.append(helper.make_node("Relu", [dense], [x := f"relu{layer}"]))
    ends = [helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, ["batch", WIDTH]) for end in ("input", "output")]
    graph = helper.make_graph(nodes, "tiny-mlp", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def take_turns(timers: dict[str, timeit.Timer], turns: int) -> dict[str, float]:
    """The seconds that each takes for one call."""
    counts = {name: max(1, int(TURN_SECONDS * 200 / timer.timeit(200))) for name, timer in timers.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(turns):
        for name, timer in timers.items():
            times[name].append(timer.timeit(counts[name]) / counts[name])
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model with one input of float32[batch, 64] (default: tiny-mlp)")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--at-least", type=float, default=0, help="fail unless Model.run leads by this ratio")
    arguments = parser.parse_args()

    source = arguments.model or tiny_mlp()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    peer = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    session = wootz.InferenceSession(source, options, cache=False)
    model = session.model
    name = model.inputs[0].name
    x = np.random.default_rng(1).standard_normal((arguments.batch, WIDTH), np.float32)
    for ours, theirs in zip(model.run({name: x}).values(), peer.run(None, {name: x}), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)

    names = {"peer": peer, "session": session, "model": model, "name": name, "x": x}
    times = take_turns({label: timeit.Timer(call, globals=names) for label, call in CALLS.items()}, arguments.turns)
    print(
        f"batch {arguments.batch}, threads {arguments.threads}, {model.target}, onnxruntime {onnxruntime.__version__}"
    )
    for label, seconds in times.items():
        print(f"{label:28}{seconds * 1e6:8.2f} us{times[PEER] / seconds:8.2f}x")
    if times[PEER] / times["wootz Model.run"] < arguments.at_least:
        sys.exit(f"Model.run is less than {arguments.at_least} times as fast as onnxruntime")


if __name__ == "__main__":
    main()
