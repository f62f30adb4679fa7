"""Times `wootz link-params` beside `cp` of the same file. Both work in the page cache, not waiting for the disk."""

import argparse
import json
import os
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

TENSOR_SHAPE = (1000, 1000)

Tensors = dict[str, np.ndarray]


def save_safetensors(path: Path, tensors: Tensors) -> None:
    entries, end = {}, 0
    for name, tensor in tensors.items():
        entries[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(tensor.tobytes() for tensor in tensors.values())


def save_npz(path: Path, tensors: Tensors) -> None:
    np.savez(path, allow_pickle=False, **tensors)


def save_params(path: Path, tensors: Tensors) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<3Q", 0xF7E58D4F05049CB7, 0, len(tensors)))
        file.writelines(struct.pack("<Q", len(name)) + name.encode() for name in tensors)
        file.write(struct.pack("<Q", len(tensors)))
        for tensor in tensors.values():
            file.write(
                struct.pack("<2Q3iBBH3q", 0xDD5E40F096B4A13F, 0, 1, 0, 2, 2, 32, 1, *tensor.shape, tensor.nbytes)
            )
            file.write(tensor.tobytes())


def seconds(command: list[str | Path], output: Path) -> float:
    start = time.perf_counter()
    subprocess.run([*command, output], check=True)
    taken = time.perf_counter() - start
    output.unlink()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are made")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--forms", nargs="+", default=["so", "o", "ll"], choices=["so", "o", "ll"])
    options = parser.parse_args()

    tensor = np.random.default_rng(0).random(TENSOR_SHAPE, np.float32)
    tensors = {f"layer{index}.weight": tensor for index in range(options.megabytes * 10**6 // tensor.nbytes)}
    print(f"{options.megabytes} MB in {len(tensors)} tensors; the median of {options.rounds} rounds")
    options.folder.mkdir(parents=True, exist_ok=True)
    for extension, save in [("safetensors", save_safetensors), ("npz", save_npz), ("params", save_params)]:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            source = Path(folder, f"weights.{extension}")
            save(source, tensors)
            os.sync()
            commands: dict[str, list[str | Path]] = {"copy": ["cp", "--reflink=never", source]}
            commands |= {form: [os.environ["WOOTZ"], "link-params", source, "-o"] for form in options.forms}
            times: dict[str, list[float]] = {form: [] for form in commands}
            for _ in range(options.rounds):
                for form, command in commands.items():
                    times[form].append(seconds(command, Path(folder, f"out.{form}")))
        medians = {form: statistics.median(taken) for form, taken in times.items()}
        copy = medians.pop("copy")
        linked = "  ".join(f".{form} {taken:.2f} s ({taken / copy:.2f}x)" for form, taken in medians.items())
        print(f".{extension:12} copy {copy:.2f} s  {linked}", flush=True)


if __name__ == "__main__":
    main()
