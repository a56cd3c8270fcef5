#!/usr/bin/env python3
"""Time compiling for an H100, with an empty cache, the kernels of a solver's first test and step.

It needs no GPU. The step is taken on the CPU, on random images, with the launches noted and not
made. They are then compiled as the engine would have: most side by side, and the rest in turn.
The launchers that Triton 3.6 builds in C are left out, since they need NVIDIA's driver.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import triton

from caffe_compat.engine import fused_update, proof, stand_ins
from caffe_compat.engine.engine import DTYPES, Engine, _triton_works
from caffe_compat.engine.kernels import ahead, tiles
from caffe_compat.engine.kernels.launches import compile_side_by_side
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver
from tests.engine.absent_gpu import AbsentH100
from tests.nets import make_project

H100_PROCESSORS = 132


def note_compiling(solver: str, precision: str, in_turn: bool) -> list[Callable[[], Any]]:
    """The calls that would compile something, in order. A single launch's returns its variant."""
    calls: list[Callable[[], Any]] = []
    run = triton.JITFunction.run

    def note_launch(kernel: Any, *args: Any, **options: Any) -> None:
        options = {name: shrunk(x) for name, x in options.items()} | {"warmup": True}
        calls.append(partial(run, kernel, *map(shrunk, args), **options))

    def note_many(launches: Any) -> None:
        if not in_turn:
            calls.append(partial(compile_side_by_side, launches))

    with ExitStack() as patches:
        for replacement in (
            (triton.JITFunction, "run", note_launch),
            (ahead, "compile_side_by_side", note_many),
            (torch.cuda, "get_device_capability", lambda _: (9, 0)),
            (tiles, "_processors", lambda _: H100_PROCESSORS),
            (stand_ins, "_CPU_BUDGET", math.inf),
            # The checks go through to their ends, though no kernel has written anything.
            (proof, "values_agree", lambda *_: True),
            (proof, "_gradients_agree", lambda *_: True),
            (fused_update, "values_agree", lambda *_: True),
        ):
            patches.enter_context(patch.object(*replacement))
        engine = Engine(torch.device("cpu"), precision)
        engine.kernels = _triton_works(engine.device, engine.dtype)
        trainer = Solver(read_solver(solver), engine)
        for runner in trainer.test_runners:
            runner.score()
        trainer.train_step(0.1)
    return calls


def shrunk(argument: Any) -> Any:
    """A small tensor of the same type and alignment, which is all that a variant depends on."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.new_empty(16)[argument.data_ptr() % 16 // argument.itemsize :]


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # with those of ptxas


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    released = "solvers/simplenet/released.prototxt"
    parser.add_argument("solver", nargs="?", default=released, help="a shipped one")
    parser.add_argument("--precision", choices=DTYPES, default="bf16")
    parser.add_argument("--in-turn", action="store_true", help="compile nothing side by side")
    args = parser.parse_args()
    triton.runtime.driver.set_active(driver := AbsentH100())
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["TRITON_CACHE_DIR"] = str(Path(scratch, "cache"))
        make_project(images=128)
        calls = note_compiling(args.solver, args.precision, args.in_turn)
        cpu, wall = cpu_seconds(), time.perf_counter()
        launched = {variant.hash for call in calls if (variant := call()) is not None}
        cpu, wall = cpu_seconds() - cpu, time.perf_counter() - wall
    print(f"{len(launched)} variants are launched, {len(launched & driver.launchable)} of them")
    print(f"compiled side by side, along with {len(driver.launchable - launched)} that are not.")
    print(f"It took {wall:.2f} s, and {cpu:.2f} s of CPU time, with Triton {triton.__version__}.")
