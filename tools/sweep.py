"""Check seeded random geometries against float64, or random nets against `--plain` and real Caffe.

`replays` compares the steps that a CPU replays with the same steps run as Python, bit for bit.

Run it from the project's root, with CAFFE_ROOT set for Caffe to be asked. On a CPU the cases run
under glibc's checking allocator, in child processes, so that a crash names its case. oneDNN picks
its kernels by instruction set and by thread count: ONEDNN_MAX_CPU_ISA=AVX2 and --threads vary them.
"""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

if "MALLOC_CHECK_" not in os.environ:
    checking = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3"}
    checking["MALLOC_PERTURB_"] = "1"  # memory that is read before it is written holds -1.7e38
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | checking)
sys.path.insert(0, str(Path(__file__).parents[1]))

import torch

from caffe_compat.glog import log
from tests import judge
from tests.engine import sweeps


class Fallbacks(logging.Handler):
    """A fast node that fails its own check would hide its fault from the sweep."""

    def __init__(self):
        super().__init__(logging.WARNING)
        self.seen = []

    def emit(self, record):
        if "fast form" in record.getMessage():
            self.seen.append(record.getMessage())


def run(args, current, failed):
    torch.set_num_threads(args.threads)
    log.addHandler(fallbacks := Fallbacks())
    for seed in range(current.value, args.first + args.count):
        current.value = seed
        if args.kind == "geometries":
            faults = list(sweeps.geometry_faults(*sweeps.geometry(seed)))
        elif args.kind == "replays":
            text, settings = sweeps.random_net(seed)
            faults = sweeps.replay_faults(f"{settings} momentum: 0.9", text)
        else:
            faults = sweeps.net_faults(seed, judge.ask_live if judge.ROOT else None)
        if faults := faults + fallbacks.seen:
            report(args, seed, "; ".join(faults), failed)
        fallbacks.seen = []


def report(args, seed, fault, failed):
    failed.value += 1
    case = sweeps.geometry(seed) if args.kind == "geometries" else ""
    print(f"seed {seed} {case}: {fault}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["geometries", "nets", "replays"])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn" if sweeps.DEVICE.type == "cuda" else "fork")
    current, failed = context.Value("q", args.first), context.Value("q", 0)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        while current.value < args.first + args.count:
            child = context.Process(target=run, args=(args, current, failed))
            child.start()
            child.join()
            if child.exitcode:
                report(args, current.value, f"ended with status {child.exitcode}", failed)
            current.value += 1
    print(f"{args.count - failed.value} passed, {failed.value} failed")
    return bool(failed.value)


if __name__ == "__main__":
    sys.exit(main())
