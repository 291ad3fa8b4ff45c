"""Becomes `oarlock ARG...`, for a launcher that starts only Python scripts.

    python -m paddle.distributed.launch --server_num 2 --worker_num 2 run_oarlock.py train job.toml

The program is $OARLOCK, or else `oarlock` on PATH.
"""

import os
import sys


def main() -> int:
    program = os.environ.get("OARLOCK") or "oarlock"
    try:
        # The same process, so that the launcher's signals and the exit code need no relay.
        os.execvp(program, [program, *sys.argv[1:]])
    except OSError as error:
        print(f"error: cannot run {program}: {error.strerror}; set OARLOCK", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
