"""Times a packed call with three integers, beside the same call through tvm-ffi's C++ `Function`. They take turns."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import tvm_ffi.libinfo


def build_peer(program: Path) -> Path:
    library = Path(tvm_ffi.libinfo.find_libtvm_ffi())
    includes = [f"-I{tvm_ffi.libinfo.find_include_path()}", f"-I{tvm_ffi.libinfo.find_dlpack_include_path()}"]
    options = ["-std=c++17", "-O3", "-DNDEBUG", *includes, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["g++", *options, Path(__file__).with_suffix(".cpp"), library, "-o", program], check=True)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="a build of wootz-ffi's call_benchmark example")
    parser.add_argument("--calls", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        programs = {"wootz": options.program, "tvm-ffi C++": build_peer(Path(folder, "call"))}
        reports: dict[str, list[dict[str, float]]] = {name: [] for name in programs}
        for _ in range(options.rounds):
            for name, program in programs.items():
                reports[name].append(json.loads(subprocess.check_output([program, str(options.calls)])))
    expected = options.calls * (options.calls + 5) // 2
    medians = {}
    for name, rounds in reports.items():
        if any(report["total"] != expected for report in rounds):
            raise SystemExit(f"{name} computed a wrong sum")
        times = [report["nanoseconds"] for report in rounds]
        medians[name] = statistics.median(times)
        print(f"{name:12} {medians[name]:6.2f} ns a call ({min(times):.2f} to {max(times):.2f})")
    allocations = sum(report["allocations"] for report in reports["wootz"])
    print(f"wootz takes {medians['wootz'] / medians['tvm-ffi C++']:.2f} times as long,", end=" ")
    print(f"with {allocations} allocations in {options.rounds * options.calls:,} calls")


if __name__ == "__main__":
    main()
