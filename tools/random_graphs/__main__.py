"""Holds compiled models against the interpreter and onnxruntime, on seeded random graphs."""

import argparse
import contextlib
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

from .case import Case
from .engines import Wootz
from .jobs import Settings, try_seeds
from .judge import Verdict, judge


def seed_range(text: str) -> range:
    first, dots, end = text.partition("..")
    return range(int(first), int(end) if dots else int(first) + 1)


class Tally:
    def __init__(self) -> None:
        self.graphs, self.findings, self.independent, self.kernels = 0, 0, 0, Counter[str]()
        self.refusals, self.abstentions = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)

    def add(self, seed: int, verdict: Verdict) -> None:
        self.graphs += 1
        self.findings += verdict.finding is not None
        self.independent += verdict.has_independent_samples
        self.kernels.update(set(verdict.kernels))
        for causes, cause in ((self.refusals, verdict.refusal), (self.abstentions, verdict.abstention)):
            if cause:
                causes[cause].append(seed)

    def show(self) -> None:
        for title, causes in (
            ("wootz refused", self.refusals),
            ("onnxruntime could not wholly judge", self.abstentions),
        ):
            print(f"{title} {sum(map(len, causes.values()))}")
            for cause, seeds in sorted(causes.items(), key=lambda item: -len(item[1])):
                print(f"  {len(seeds):5}  {cause} (seed {min(seeds)})")
        print(
            "graphs with each kind of kernel:",
            ", ".join(f"{kind} {count}" for kind, count in self.kernels.most_common()),
        )
        print(f"{self.graphs} graphs, {self.independent} with independent samples, {self.findings} findings")


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask random", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=seed_range, default=[range(2000)], help="N, or FIRST..END (0..2000)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes (one for each core)")
    parser.add_argument("--target", action="append", help="a CPU to compile for (all that this one runs, by turns)")
    parser.add_argument("--save", type=Path, default=Path("target/random-graphs"), help="the folder for findings")
    parser.add_argument("--replay", type=Path, metavar="FOLDER", help="judge a saved case, and no seeds")
    options, program = parser.parse_args(), os.environ["WOOTZ_CHECKING"]

    with contextlib.closing(Wootz(program)) as wootz:
        if options.replay:
            verdict = judge(wootz, Case.load(options.replay))
            print(verdict)
            return int(verdict.finding is not None)
        known = wootz.targets()
    if lacking := [name for name, runs in known.items() if not runs]:
        print("not tested, since this CPU cannot run them:", ", ".join(lacking))
    settings = Settings(program, options.target or [name for name, runs in known.items() if runs], options.save)

    tally = Tally()
    with contextlib.suppress(KeyboardInterrupt):
        for seed, verdict in try_seeds(settings, (seed for seeds in options.seeds for seed in seeds), options.jobs):
            tally.add(seed, verdict)
            if verdict.finding:
                print(f"{options.save / str(seed)}: {verdict.finding}", flush=True)
            if tally.graphs % 500 == 0:
                print(f"{tally.graphs} graphs so far", flush=True)
    tally.show()
    return int(tally.findings > 0 or tally.graphs < sum(map(len, options.seeds)))


if __name__ == "__main__":
    sys.exit(main())
