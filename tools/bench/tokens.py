"""Times decoding with SmolLM2-135M-Instruct at 4 bits, in tokens per second, beside onnxruntime and llama.cpp.

Each figure is the median of several rounds. wootz runs through examples/generate. It and onnxruntime are timed from
Python, choose each token, take turns, and start from a made-up context. llama.cpp's figure is that of llama-bench,
with flash attention as in its other programs. Its row names the instructions that it was built for:
conda-forge's builds use no AVX, so give --llama-bench one that was built for this CPU to see it at its best.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import generate
import generate_peers
import numpy as np
import onnxruntime
from decoder import Decoder
from greedy import PeerDecoder
from numpy.typing import NDArray

import wootz

# Long enough for an engine's idle threads to stop spinning.
PAUSE_SECONDS = 0.1


class Engine(Protocol):
    def read(self, tokens: Sequence[int]) -> NDArray[np.floating]: ...


# Makes an engine, given the length of its context and the room that it needs.
Start = Callable[[int, int], Engine]


class SharedCacheDecoder:
    """Runs the fused model with each cache bound as both input and output, which onnxruntime updates in place."""

    def __init__(self, session: onnxruntime.InferenceSession, length: int, capacity: int) -> None:
        self.session, self.binding, self.length = session, session.io_binding(), length
        self.caches, random = [], np.random.default_rng(0)
        for info in session.get_inputs():
            if info.name.startswith("past"):
                self.caches.append(random.random((1, info.shape[1], capacity, info.shape[3]), np.float32))
                cache = onnxruntime.OrtValue.ortvalue_from_numpy(self.caches[-1])
                self.binding.bind_ortvalue_input(info.name, cache)
                self.binding.bind_ortvalue_output(info.name.replace("past", "present"), cache)
        self.vocabulary = session.get_outputs()[0].shape[2]

    def read(self, tokens: Sequence[int]) -> NDArray[np.floating]:
        self.length += len(tokens)
        logits = np.empty((1, len(tokens), self.vocabulary), np.float32)
        self.binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        self.binding.bind_cpu_input("last_position", np.array([self.length - 1], np.int32))
        self.binding.bind_cpu_input("length", np.array(self.length, np.int32))
        self.binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(logits))
        self.session.run_with_iobinding(self.binding)
        return logits[0, -1]


def with_wootz(library: Path, threads: int) -> Start:
    model = wootz.load(library, threads=threads)

    def start(length: int, capacity: int) -> Engine:
        decoder, random = Decoder(model, capacity), np.random.default_rng(0)
        for _, _, cache in decoder.caches:
            cache[...] = random.random(cache.shape, np.float32)
        decoder.length = length
        return decoder

    return start


def with_onnxruntime(model: Path, threads: int, is_fused: bool) -> Start:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    if is_fused:
        return lambda length, capacity: SharedCacheDecoder(session, length, capacity)
    return lambda length, _: PeerDecoder(session, length)


def require_sense(label: str, start: Start) -> None:
    """A wrong model could be fast, so each engine has to answer a question first."""
    tokenizer = generate.load_tokenizer()
    tokens = tokenizer.encode(generate.chat("What is the capital of France?")).ids
    engine, answer = start(0, len(tokens) + 12), []
    for _ in range(12):
        tokens = [int(engine.read(tokens).argmax())]
        answer += tokens
    if "Paris" not in tokenizer.decode(answer):
        sys.exit(f"{label} says that the capital of France is: {tokenizer.decode(answer)!r}")


def take_turns(starts: dict[str, Start], context: int, tokens: int, rounds: int) -> dict[str, float]:
    rates: dict[str, list[float]] = {label: [] for label in starts}
    for _ in range(rounds):
        for label, start in starts.items():
            time.sleep(PAUSE_SECONDS)
            engine = start(context - 1, context + tokens)
            token, began = int(engine.read([0]).argmax()), time.perf_counter()
            for _ in range(tokens):
                token = int(engine.read([token]).argmax())
            rates[label].append(tokens / (time.perf_counter() - began))
    return {label: statistics.median(each) for label, each in rates.items()}


def llama_rate(program: Path, model: Path, context: int, threads: int, tokens: int, rounds: int, flash: str) -> float:
    sizes = {"-p": 0, "-n": tokens, "-d": context, "-t": threads, "-r": rounds, "-fa": flash, "-o": "json"}
    command = [str(word) for word in (program, "-m", model, *(word for pair in sizes.items() for word in pair))]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{program} failed:\n{done.stderr}")
    return max(statistics.median(test["samples_ts"]) for test in json.loads(done.stdout))


def llama_instructions(program: Path, model: Path) -> str:
    """The widest vector instructions of this build of llama.cpp, which only another of its programs tells."""
    sibling, log = program.with_name("llama-completion"), b""
    if sibling.exists():
        command = [str(sibling), "-m", str(model), "-n", "0", "-p", "a", "--no-warmup"]
        log = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stderr
    found = re.findall(rb"\b((?:S?SSE|AVX|AMX)\w*) = 1", log)
    return found[-1].decode() if found else "unknown instructions"


def write_peer_models(folder: Path) -> tuple[Path, Path]:
    """Keeps them between runs, unless the script that writes them changes."""
    fused, gguf, stamp = folder / "fused.onnx", folder / "q4_0.gguf", folder / "peers.stamp"
    recipe = Path(generate_peers.__file__).read_text()
    if not stamp.exists() or stamp.read_text() != recipe:
        model = generate_peers.Llama.download(generate.REPOSITORY)
        generate_peers.write_fused_onnx(model, fused)
        generate_peers.write_gguf(model, gguf)
        stamp.write_text(recipe)
    return fused, gguf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="holds smollm2 and smollm2-q4")
    parser.add_argument("folder", type=Path, help="for the libraries and the peers' models")
    parser.add_argument("--llama-bench", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--llama-flash", choices=["0", "1", "0,1"], default="1", help="0,1 takes the faster, slowly")
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tokens", type=int, default=16, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    fused, gguf = write_peer_models(arguments.folder)
    published, ours, theirs = (
        arguments.zoo / "smollm2-q4/model.onnx",
        arguments.folder / "int4.so",
        arguments.folder / "q4.so",
    )
    wootz.compile(arguments.zoo / "smollm2/model.onnx", weights="int4").save(ours)
    wootz.compile(published).save(theirs)

    columns, llama = {}, f"llama.cpp, Q4_0, built for {llama_instructions(arguments.llama_bench, gguf)}"
    for threads in arguments.threads:
        starts = {
            "wootz, `--weights int4`": with_wootz(ours, threads),
            "wootz, smollm2-q4": with_wootz(theirs, threads),
            "onnxruntime, smollm2-q4": with_onnxruntime(published, threads, is_fused=False),
            "onnxruntime, fused Q4_0": with_onnxruntime(fused, threads, is_fused=True),
        }
        for label, start in starts.items():
            require_sense(label, start)
        for context in arguments.contexts:
            sizes = (arguments.tokens, arguments.rounds)
            rates = take_turns(starts, context, *sizes)
            rates[llama] = llama_rate(arguments.llama_bench, gguf, context, threads, *sizes, arguments.llama_flash)
            columns[f"context {context}, {threads} thread{'s' * (threads != 1)}"] = rates

    print(f"| Tokens per second | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for label in rates:
        print(f"| {label} | {' | '.join(f'{column[label]:.1f}' for column in columns.values())} |")


if __name__ == "__main__":
    main()
