"""Runs cases in the ONNX backend-test layout through the compiler and compares the results.

Each case ends as one of: pass; refused (a clear error); wrong; crash; skipped (it passes strings,
sequences, optionals or sub-byte tensors in or out, draws random numbers, or has a disputed answer).
A library that declines a case's own arguments is wrong: it has inferred a wrong shape or type.
Where a case is refused, it is tried again with its parameter inputs, such as axes and pads, given
as `--const`. The first input always stays a run-time value, so generated code is what is judged.

A wrong result or a crash always fails the run. With --passing, so does the loss of a listed case.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from library import Crashed, Library, Refused, compile_model, poisoned_like
from machines import MACHINES, Machine
from onnx import numpy_helper

SECONDS_PER_CASE = 120
PARAMETER_ELEMENTS = 16
UNPASSABLE = re.compile(r"STRING|COMPLEX|INT[24]$|FLOAT[46]")
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
# Expects ceil_mode's overhang to count as padding; onnxruntime and PyTorch leave it out.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
FOURIER = re.compile(r"test_(dft|stft)")  # Their zeros are large sums that cancel.
PASSING_HEADER = "# The cases that must keep passing. Refresh with `cargo xtask conform --update`."

Verdict = tuple[str, str]


class Setting(NamedTuple):
    options: list[str]
    machines: list[Machine]  # With none, libraries run in this process.


def read_tensors(folder: Path, prefix: str) -> list[np.ndarray]:
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{prefix}_{i}.pb")).copy() for i in range(count)]


def is_passable(value: onnx.ValueInfoProto) -> bool:
    element = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
    return value.type.HasField("tensor_type") and not UNPASSABLE.search(element)


def mismatch(actual: np.ndarray, expected: np.ndarray, cancels: bool = False) -> str | None:
    if expected.dtype.kind in "iub":
        close = actual == expected
    else:
        relative, absolute = {"float16": (4e-3, 1e-3), "bfloat16": (3e-2, 1e-2)}.get(expected.dtype.name, (1e-3, 1e-5))
        wanted = expected.astype("f8")
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1
        absolute *= largest if cancels else min(largest, 1)  # Zero must not pass for a small result.
        close = np.isclose(actual.astype("f8"), wanted, relative, absolute, equal_nan=True)
    if np.all(close):
        return None
    index = tuple(int(i) for i in np.argwhere(~np.asarray(close))[0])
    return f"at {index}: {actual[index]}, expected {expected[index]}"


def check_case(case: Path, scratch: Path, setting: Setting) -> Verdict:
    model, (options, machines) = case / "model.onnx", setting
    graph = onnx.load(model, load_external_data=False).graph
    if RANDOM.search(case.name) or case.name == DISPUTED or not all(map(is_passable, [*graph.input, *graph.output])):
        return "skipped", ""
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    note = ""
    if not (data_sets := sorted(case.glob("test_data_set_*"))):
        raise Crashed("the case has no data")
    for data in data_sets:
        inputs, expected = read_tensors(data, "input"), read_tensors(data, "output")
        path = scratch / f"{data.name}.so"
        try:
            compile_model(model, path, options, SECONDS_PER_CASE / 2)
        except Refused:
            fixed = [i for i, x in enumerate(inputs) if i > 0 and x.ndim <= 1 and x.size <= PARAMETER_ELEMENTS]
            if not fixed:
                raise
            constants = [word for i in fixed for word in ("--const", f"{names[i]}={data}/input_{i}.pb")]
            compile_model(model, path, options + constants, SECONDS_PER_CASE / 2)
            inputs, note = [x for i, x in enumerate(inputs) if i not in fixed], "with --const"
        outputs = [poisoned_like(y) for y in expected]
        try:
            results = {f" on {m.name}": m.run(path, inputs, outputs, SECONDS_PER_CASE / 2) for m in machines}
            results = results or {"": list(Library(path).bind(inputs, outputs)())}
        except Refused as error:
            return "wrong", f"the call failed: {error}"
        for place, actual in results.items():
            for output, got, wanted in zip(graph.output, actual, expected, strict=True):
                if why := mismatch(got, wanted, bool(FOURIER.match(case.name))):
                    return "wrong", f"{output.name} {why}{place}"
    return "pass", note


def report_case(case: Path, scratch: Path, setting: Setting, pipe: Connection) -> None:
    try:
        pipe.send(check_case(case, scratch, setting))
    except Refused as error:
        pipe.send(("refused", str(error)))
    except (Crashed, subprocess.TimeoutExpired, OSError) as error:
        pipe.send(("crash", str(error)))


def judge(case: Path, setting: Setting) -> Verdict:
    """Checks one case in its own process, so that a fault in generated code is reported, not fatal."""
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch:
        process = context.Process(target=report_case, args=(case, Path(scratch), setting, sender))
        process.start()
        sender.close()
        try:  # The pipe decides: an exit status reads as 255 when two threads collect it at once.
            verdict: Verdict = receiver.recv() if receiver.poll(SECONDS_PER_CASE) else ("crash", "timed out")
        except EOFError:
            process.join(SECONDS_PER_CASE)
            verdict = "crash", f"the call ended with status {process.exitcode}"
        process.kill()
        process.join()
        return verdict


def read_passing(path: Path) -> dict[str, str]:
    """Each listed case, with the note that it passed with."""
    lines = [line.partition(" ") for line in path.read_text().splitlines() if line and not line.startswith("#")]
    return {name: note for name, _, note in lines}


def hold_against_list(verdicts: dict[str, Verdict], path: Path, selects: Callable[[str], bool], update: bool) -> bool:
    """Whether every listed case that is selected still passes, and needs --const only if it did before."""
    listed = read_passing(path)
    passing = {name: note for name, (verdict, note) in verdicts.items() if verdict == "pass"}
    selected = {name: note for name, note in listed.items() if selects(name)}
    lost = [name for name, note in selected.items() if passing.get(name) not in ("", note)]
    for name in lost:
        print(f"lost    {name}: {' '.join(verdicts.get(name, ('no such case',)))[:240]}")
    if update:
        kept = {name: note for name, note in listed.items() if name not in selected}
        lines = [f"{name} {note}".strip() for name, note in sorted((kept | passing).items())]
        path.write_text("\n".join([PASSING_HEADER, *lines, ""]))
    elif gained := sum(listed.get(name) not in ("", note) for name, note in passing.items()):
        print(f"{gained} more pass than {path.name} records; add them with --update")
    return update or not lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a folder of case folders")
    parser.add_argument("--only", default="", help="a regular expression over case names")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="take a fixed sample of the cases")
    parser.add_argument("--on", nargs="+", choices=MACHINES, default=[], help="run each library on these machines")
    parser.add_argument("--at-least", type=float, help="percent that must pass (default: 100, or 0 with --passing)")
    parser.add_argument("--options", default="", help="more options for `wootz compile`")
    parser.add_argument("--passing", type=Path, help="a file that lists the cases that must pass")
    parser.add_argument("--update", action="store_true", help="rewrite that file from this run")
    parser.add_argument("--refusals", action="store_true", help="print each refusal, even with --passing")
    args = parser.parse_args()
    if args.update and not args.passing:
        parser.error("--update needs --passing")
    at_least = args.at_least if args.at_least is not None else 0 if args.passing else 100
    silent = ["pass", "skipped"] + ["refused"] * (bool(args.passing) and not args.refusals)

    def selects(name: str) -> bool:
        return bool(re.search(args.only, name)) and zlib.crc32(name.encode()) % args.one_in == 0

    # Each case's process would otherwise import these anew, which takes longer than most cases do.
    preloaded = ["concurrent.futures.thread", "multiprocessing.popen_forkserver", "numpy", "onnx", "pkgutil"]
    multiprocessing.set_forkserver_preload(preloaded)
    cases = sorted(m.parent for m in args.cases.resolve().glob("*/model.onnx") if selects(m.parent.name))
    tally: Counter[str] = Counter()
    verdicts: dict[str, Verdict] = {}
    with tempfile.TemporaryDirectory() as hosts, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        setting = Setting(args.options.split(), [Machine.build(name, Path(hosts)) for name in args.on])
        for case, (verdict, why) in zip(cases, pool.map(lambda case: judge(case, setting), cases)):
            verdicts[case.name] = verdict, why
            tally[verdict] += 1
            tally["const"] += verdict == "pass" and bool(why)
            if verdict not in silent:
                print(f"{verdict:8}{case.name}: {why[:240]}", flush=True)
    held = not args.passing or hold_against_list(verdicts, args.passing, selects, args.update)
    judged = len(cases) - tally["skipped"]
    percent = 100 * tally["pass"] / max(judged, 1)
    print(
        f"{tally['pass']}/{judged} pass ({percent:.1f}%, {tally['const']} with --const), {tally['refused']} refused, "
        f"{tally['wrong']} wrong, {tally['crash']} crash, {tally['skipped']} skipped"
    )
    return 0 if judged and held and percent >= at_least and not tally["wrong"] and not tally["crash"] else 1


if __name__ == "__main__":
    sys.exit(main())
