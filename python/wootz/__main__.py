"""The `wootz` command, also run as `python -m wootz`."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's handler would hold Ctrl-C back until the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(sys.argv))


if __name__ == "__main__":
    main()
