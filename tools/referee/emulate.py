"""Holds the zoo's models against onnxruntime on emulated CPUs. Nothing is timed, since an emulator's speed means nothing.

The reference, the measure of error and its limit are those of race.py, with the tighter of its limits for floats.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from library import compile_model, poisoned_like
from machines import MACHINES, Machine
from race import FLOAT_TOLERANCE, Job, loader, relative_error, survey

SECONDS_PER_RUN = 3600


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a folder of model folders")
    parser.add_argument("--only", default="^(resnet18/b1|minilm/b1s128)$", help="a regular expression over model/case")
    parser.add_argument("--on", nargs="+", choices=MACHINES, default=["cortex-a53", "neoverse-n1"])
    parser.add_argument("--options", default="--target aarch64", help="options for `wootz compile`")
    args = parser.parse_args()

    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        machines, library = [Machine.build(name, Path(scratch)) for name in args.on], Path(scratch, "model.so")
        for model in sorted(args.zoo.resolve().glob("*/model.onnx")):
            cases = {f"{model.parent.name}/{case.stem}": case for case in sorted(model.parent.glob("*.npz"))}
            if not (cases := {name: case for name, case in cases.items() if re.search(args.only, name)}):
                continue
            compile_model(model, library, args.options.split())
            names, norm_tolerance = survey(model)
            limit = norm_tolerance or FLOAT_TOLERANCE[0]
            for name, case in cases.items():
                expected = loader("reference", Job(model, library, case, 1, norm_tolerance), names, [])()()
                inputs, outputs = [np.load(case)[x] for x in names], [poisoned_like(y) for y in expected]
                for machine in machines:
                    actual = machine.run(library, inputs, outputs, SECONDS_PER_RUN)
                    error = relative_error(actual, expected, norm_tolerance is not None)
                    verdicts.append(error <= limit)
                    verdict = "" if verdicts[-1] else "  WRONG"
                    print(f"{name:32}{machine.name:14}error {error:.1e}, limit {limit:.0e}{verdict}", flush=True)
    if not verdicts:
        print(f"no case in {args.zoo} matches {args.only}")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
