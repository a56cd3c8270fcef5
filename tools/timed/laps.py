"""The clock of the timed programs. This also runs under the Python 3.6 of real Caffe."""

import statistics
import sys
import time

LAPS, LAP_SECONDS = 3, 0.25
WARM_UP_STEPS = 20  # past any recording, for steps that are short enough to reach one


def report(started, step, wait=lambda: None):
    """Print the seconds from `started` to the end of the first step, then a step's median ms."""

    def lap(steps):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        return (time.perf_counter() - start) / steps

    lap(1)
    print("first step:", time.perf_counter() - started)
    estimate = lap(1)
    if estimate < LAP_SECONDS:
        estimate = min(lap(1) for _ in range(WARM_UP_STEPS if estimate < LAP_SECONDS / 2 else 4))
    steps = max(1, int(LAP_SECONDS / estimate))
    print("step:", 1e3 * statistics.median(lap(steps) for _ in range(LAPS)))
    report_gpu_memory()


def report_gpu_memory():
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        print("memory:", torch.cuda.max_memory_reserved())
