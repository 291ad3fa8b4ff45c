"""The `oarlock` command."""

import signal
import sys

from oarlock import _native


def main() -> int:
    # The command minds the signals itself, as the binary does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["oarlock", *sys.argv[1:]], sys.executable)


if __name__ == "__main__":
    sys.exit(main())
