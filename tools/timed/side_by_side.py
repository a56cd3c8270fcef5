"""A `to_torch` module beside torchvision's own, taking turns in one process, on one thread."""

import statistics
import time

import torch
from project import write_nets
from torch_step import make_step

NETS = "ResNet-50", "MobileNet-v2", "DenseNet-121"
BATCHES = {"test": 1, "train": 2}
LEAST_TURNS, SECONDS = 5, 2


def side_by_side(name: str, task: str) -> tuple[float, float, float]:
    """The median CPU milliseconds of our step and of theirs, and the median of their ratios."""
    torch.set_num_threads(1)
    write_nets(name, BATCHES[task], "resident", 1)
    steps = [make_step(x, name, task, BATCHES[task], "cpu", "fp32") for x in ("to_torch", "plain")]
    for step in steps * 2:
        step()
    ours, theirs = times = [], []
    while len(ours) < LEAST_TURNS or sum(ours) < SECONDS:
        for i in (0, 1) if len(ours) % 2 else (1, 0):
            start = time.process_time()
            steps[i]()
            times[i].append(time.process_time() - start)
    ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
    return 1e3 * statistics.median(ours), 1e3 * statistics.median(theirs), ratio
