"""The worker of a `wootz.Driver`. Its arguments are the caller's `sys.path` as JSON, and the modules to import.

It runs as a script, since the package may be found only on that path.
"""

import importlib
import json
import sys


def main(search_path: str, *imports: str) -> None:
    sys.path[:] = json.loads(search_path)
    for name in imports:
        importlib.import_module(name)
    importlib.import_module("wootz._native").worker_main()


if __name__ == "__main__":
    main(*sys.argv[1:])
