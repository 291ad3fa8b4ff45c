#!/usr/bin/env python3
"""Runs $REAL_OARLOCK and appends its exit code to `exits`, since the legacy launcher hides it."""

import os
import signal
import subprocess
import sys

process = subprocess.Popen([os.environ["REAL_OARLOCK"], *sys.argv[1:]])
signal.signal(signal.SIGTERM, lambda *_: process.terminate())
code = process.wait()
with open("exits", "a") as exits:
    print(code, file=exits)
sys.exit(code)
