"""`python -m oarlock.compat SCRIPT [ARG]...`, or `-m MODULE [ARG]...`."""

import os
import runpy
import sys

from oarlock.compat import install

_USAGE = """\
usage: python -m oarlock.compat SCRIPT [ARG]...
       python -m oarlock.compat -m MODULE [ARG]...

Runs a script for Paddle, with `import paddle` giving Oarlock."""


def main() -> int:
    is_module = sys.argv[1:2] == ["-m"]
    words = sys.argv[1 + is_module :]
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if not words or not (is_module or os.path.exists(words[0])):
        print(f"there is no script {words[0]}\n{_USAGE}" if words else _USAGE, file=sys.stderr)
        return 2
    install()
    sys.argv = words
    if is_module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        # As for `python SCRIPT`, its folder takes the place of the working one.
        sys.path[0 : not getattr(sys.flags, "safe_path", False)] = [
            os.path.dirname(os.path.realpath(words[0]))
        ]
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
