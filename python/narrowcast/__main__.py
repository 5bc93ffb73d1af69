"""The `narrowcast` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line, and exits."""
    # The command handles Ctrl-C itself, and Python's handler would not run until it had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["narrowcast", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
