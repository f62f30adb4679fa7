"""Small models that ask for too much: those past a limit, and those that describe huge tensors.

Run as a program, it times the compiler on each under a 1 GB cap on memory. tests/python/test_limits.py checks the rest.
"""

import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HEADER = '<ir_version: 9, opset_import: ["": 17, "local": 1]>'
MEMORY_CAP = 1 << 30


def parsed(body: str, inputs: str = "float[n] x", functions: Iterable[str] = ()) -> onnx.ModelProto:
    own = "".join(f'<domain: "local", opset_import: ["": 17, "local": 1]> {function}' for function in functions)
    return onnx.parser.parse_model(f"{HEADER} main ({inputs}) => (y) {{ {body} }} {own}")


def field(number: int, content: bytes) -> bytes:
    """A protobuf field, for messages that protobuf itself would refuse to make."""
    length = TensorProto(raw_data=content).SerializeToString()[1:]
    return bytes([number << 3 | 2]) + length


def flooded(*numbers: int) -> Callable[[], bytes]:
    """Ten million empty messages, in the field that these numbers lead to from the model."""

    def make() -> bytes:
        content = field(numbers[-1], b"") * 10_000_000
        for number in reversed(numbers[:-1]):
            content = field(number, content)
        return parsed("y = Neg(x)").SerializeToString() + content

    return make


def deep_graphs() -> bytes:
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    return parsed("y = Neg(x)").SerializeToString() + field(7, graph)


def calls(levels: int, width: int, last: str = "b = Neg(a)") -> onnx.ModelProto:
    """Each function calls the next `width` times."""
    names = ["a", *(f"t{number}" for number in range(1, width)), "b"]
    bodies = (" ".join(f"{b} = local.F{k + 1}({a})" for a, b in zip(names, names[1:])) for k in range(levels))
    functions = [f"F{k} (a) => (b) {{ {body} }}" for k, body in enumerate([*bodies, last])]
    return parsed("y = local.F0(x)", functions=functions)


def heavy_function() -> bytes:
    model = calls(16, 2, "c = Constant<value_floats = [1.0]>() b = Add(a, c)")
    model.functions[-1].node[0].name = "c" * 100_000
    return model.SerializeToString()


def doubling_argument() -> bytes:
    """Each function passes on a graph that holds its own argument twice."""
    choice = "c = Constant<value = bool {1}>() z = If<then_branch: graph = @g, else_branch: graph = @g>(c)"
    passing = [f"F{k} <g> (a) => (b) {{ b = local.F{k + 1}<g = h () => (z) {{ {choice} }}>(a) }}" for k in range(28)]
    call = "y = local.F0<g = h () => (z) { z = Constant<value_float = 1.0>() }>(x)"
    return parsed(call, functions=[*passing, "F28 <g> (a) => (b) { b = Neg(a) }"]).SerializeToString()


def growing_loops() -> bytes:
    """Each loop doubles its value, so its body is built twice."""
    body = "y = Identity(x)"
    for _ in range(28):
        body = f'y = Loop<body = g (i, c, s) => (c, t) {{ {body} t = Concat<axis = 0>(s, y) }}>(trips, "", x)'
    return parsed(body, "float[n] x, int64 trips").SerializeToString()


def huge_sparse_tensor() -> bytes:
    model = parsed("y = Add(x, w)")
    parts = numpy_helper.from_array(np.ones(1, np.float32), "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [1 << 40]))
    return model.SerializeToString()


def filled(name: str, *shape: int, value: str = "float[1] {2}") -> str:
    sizes = f"{name}_shape = Constant<value_ints = {list(shape)}>()"
    return f"{sizes} {name} = ConstantOfShape<value = {value}>({name}_shape)"


def text(body: str, inputs: str = "float[n] x", functions: Iterable[str] = ()) -> Callable[[], bytes]:
    return lambda: parsed(body, inputs, functions).SerializeToString()


def counting(name: str, count: int) -> str:
    bounds = " ".join(f"{name}{k} = Constant<value_float = {bound}.0>()" for k, bound in enumerate([0, count, 1]))
    return f"{bounds} {name} = Range({name}0, {name}1, {name}2)"


DOUBLINGS = " ".join(f"d{k + 1} = Concat<axis = 0>(d{k}, d{k})" for k in range(30))

# Each with the words that name its cause.
REFUSED: dict[str, tuple[Callable[[], bytes], str]] = {
    "many nodes": (flooded(7, 1), "1000000 nodes at most"),
    "many attributes": (flooded(7, 1, 5), "1000000 records at most"),
    "many tensors": (flooded(7, 5), "1000000 records at most"),
    "many inputs": (flooded(7, 11), "1000000 records at most"),
    "doubling calls": (lambda: calls(28, 2).SerializeToString(), "1000000 nodes at most"),
    "deep graphs": (deep_graphs, "30 deep at most"),
    "deep calls": (lambda: calls(5000, 1).SerializeToString(), "30 deep at most"),
    "heavy function": (heavy_function, "256 MiB at most"),
    "doubling argument": (doubling_argument, "256 times each at most"),
    "growing loops": (growing_loops, "256 times each at most"),
    "huge sparse tensor": (huge_sparse_tensor, "256 MiB at most"),
    "recursion": (text("y = local.F(x)", functions=["F (a) => (b) { b = local.F(a) }"]), '"F" calls itself'),
    "cycle": (text("y = Add(x, z) z = Neg(y)"), "has a cycle"),
    "overflowing input": (text("y = Neg(x)", f"float[{1 << 40}, {1 << 40}] x"), "is too large"),
    "overflowing result": (text(filled("y", 1 << 40, 1 << 40)), "is too large"),
}

# Each describes a constant of 4 GB or more.
NOT_FOLDED: dict[str, Callable[[], bytes]] = {
    "filled": text(filled("y", 1 << 20, 1 << 20)),
    "range": text(counting("y", 1 << 34)),
    "outer product": text(f'{counting("r", 4096)} y = Einsum<equation = "i,j,k->ijk">(r, r, r)'),
    "doubled": text(f"d0 = Constant<value_floats = [1.0, 2.0]>() {DOUBLINGS} y = Add(x, d30)"),
    "tiled weight": text(
        "v = Constant<value = float[2, 2] {1, 2, 3, 4}>() r = Constant<value_ints = [32768, 32768]>() "
        "w = Tile(v, r) y = MatMul(x, w)",
        "float[n, 65536] x",
    ),
    "expanded weight": text(
        f"{counting('v', 4096)} r = Constant<value_ints = [1048576, 4096]>() w = Expand(v, r) y = MatMul(x, w)",
        "float[n, 1048576] x",
    ),
    "filled filter": text(f"{filled('w', 16384, 16384, 3, 3)} y = Conv(x, w)", "float[1, 16384, 32, 32] x"),
    "filled codes": text(
        f"{filled('w', 65536, 65536, value='int8[1] {3}')} y = MatMulInteger(x, w)", "uint8[n, 65536] x"
    ),
    "decoded codes": text(
        f"{filled('q', 65536, 65536, value='int8[1] {3}')} s = Constant<value_float = 0.5>() "
        "w = DequantizeLinear(q, s) y = MatMul(x, w)",
        "float[n, 65536] x",
    ),
    "filled table": text(f"{filled('w', 1 << 20, 1 << 20)} y = Gather(w, x)", "int64[n] x"),
}


def compile_capped(wootz: str | Path, model: bytes, library: Path) -> subprocess.CompletedProcess[str]:
    source = library.with_suffix(".onnx")
    source.write_bytes(model)
    return subprocess.run(
        [wootz, "compile", source, "-o", library],
        capture_output=True,
        text=True,
        # Each thread's stack counts towards the cap, however little of it is used.
        env={**os.environ, "RAYON_NUM_THREADS": "2"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )


def main() -> None:
    wootz = os.environ.get("WOOTZ", "target/release/wootz")
    for name, make in ({name: make for name, (make, _) in REFUSED.items()} | NOT_FOLDED).items():
        with tempfile.TemporaryDirectory() as folder:
            library, model, before = Path(folder, "model.so"), make(), os.times()
            done, after = compile_capped(wootz, model, library), os.times()
            seconds = after.children_user + after.children_system - before.children_user - before.children_system
            outcome = done.stderr.strip()[-90:] if done.returncode else f"a library of {library.stat().st_size} bytes"
        print(f"{name:20} {len(model):9} bytes {seconds:6.2f} s   status {done.returncode}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
