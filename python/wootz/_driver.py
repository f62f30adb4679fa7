"""Runs a model in worker processes, each of which is this interpreter running `_worker.py`."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from . import _native
from ._source import unnamed_file

_WORKER = Path(__file__).absolute().with_name("_worker.py")


class Driver(_native.Driver):
    """A model, or the library at a path, in a worker process: its crash or hang costs the caller one run.

    `Execution(driver)` runs it. `workers` runs proceed at once. A worker has `grace` seconds to stop after a deadline
    or a cancellation, and `start_timeout` to start. It first imports the modules named in `imports`, which register
    the model's external operators. The workers end when the driver and its executions are dropped.
    """

    __module__ = "wootz"

    def __new__(
        cls,
        model: _native.Model | str | os.PathLike[str],
        *,
        workers: int = 1,
        grace: float = 0.25,
        start_timeout: float = 30.0,
        imports: Sequence[str] = (),
    ) -> Self:
        if isinstance(imports, str):
            raise TypeError(f"imports: expected a list of module names, but got {imports!r}")
        # The worker searches where this process does now, whatever becomes of the working directory.
        search_path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        settings = sys.executable, ["-P", str(_WORKER), search_path, *imports], workers, grace, start_timeout
        if not isinstance(model, _native.Model):
            return super().__new__(cls, model, *settings)
        with unnamed_file() as library:  # The driver keeps the file open.
            model._write_to(library)
            return super().__new__(cls, library, *settings)
