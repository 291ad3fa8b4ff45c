"""A forked child is told what it cannot use, and leaves its parent's things alone."""

import sys

FORKS = """
import os, sys
import numpy as np
import oarlock
from oarlock import optimizer, static
from oarlock.direct import Client, Server

server = Server(memory_limit="64MiB", disk=".")
client = Client([server.address])
client.create_sparse("rows", 2)
prefetch = lambda: client._pull_later([("rows", np.ones(1, np.uint64))]).result()
optimizer.SGD().minimize(static.nn.fc(static.data("x", [None, 1]), 1))
calls = [prefetch, lambda: static.Executor().run(feed={"x": [[1]]})]
for call in calls:
    call()
files = os.listdir()

for closes in (True, False):
    if not os.fork():
        for call in calls:
            try:
                call()
            except oarlock.UsageError as error:
                print(error)
        if closes:
            client.close()
            server.close()
        sys.exit()
    assert os.wait()[1] == 0
    for call in calls:
        call()
    assert os.listdir() == files
"""


def test_a_child_neither_hangs_nor_panics(run):
    result = run(sys.executable, "-c", FORKS)
    assert result.stdout.count("does not survive a fork") == 4
    assert "panicked" not in result.stderr
