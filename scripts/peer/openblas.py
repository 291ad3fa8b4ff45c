"""Print the examples per second that a model's matrix products allow on one core of OpenBLAS."""

import os
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

BATCH = 512
SIZES = {"light": (208, 64, 32, 1), "dnn": (221, 400, 400, 400, 1)}


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # This OpenBLAS does not know the newest processors, and would pass over their AVX-512.
    if " avx512f" in Path("/proc/cpuinfo").read_text():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    import numpy as np

    layers = []
    for inputs, outputs in pairwise(SIZES[sys.argv[1]]):
        shapes = [(BATCH, inputs), (inputs, outputs), (BATCH, outputs)] * 2
        layers.append([np.full(shape, 0.01, np.float32) for shape in shapes])
    times: list[float] = []
    while sum(times) < 2:
        start = time.perf_counter()
        for x, weight, y_gradient, x_gradient, weight_gradient, y in layers:
            np.matmul(x, weight, out=y)
            np.matmul(x.T, y_gradient, out=weight_gradient)
            np.matmul(y_gradient, weight.T, out=x_gradient)
        times.append(time.perf_counter() - start)
    print(BATCH / median(times))


if __name__ == "__main__":
    main()
