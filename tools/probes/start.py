"""A run's start, with nothing compiled yet: its parts, and a whole short experiment."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from caffe_compat.cli import main
from caffe_compat.engine.engine import Engine
from caffe_compat.engine.product import Product
from caffe_compat.engine.proof import Proven
from caffe_compat.engine.runner import Runner
from caffe_compat.engine.streams import Replayed
from caffe_compat.engine.timing import WARM_UP
from caffe_compat.papers.record import Record
from caffe_compat.solver.solver import Solver

from .subject import Figures, Subject

_TRIAL = "--scale", "2e-5", "--set=test_iter=1"


class Stopwatch:
    """Seconds by part. A call within another counts for the inner one alone."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.seconds: dict[str, float] = Counter()
        self._clock, self._since, self._part = clock, clock(), "the rest"

    def switch(self, part: str) -> str:
        """Returns the part that was being timed."""
        before, now = self._part, self._clock()
        self.seconds[before] += now - self._since
        self._part, self._since = part, now
        return before

    def timing(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **options: Any) -> Any:
            outer = self.switch(part)
            try:
                return function(*args, **options)
            finally:
                self.switch(outer)

        return timed


def first_step(subject: Subject) -> Figures:
    """The parts are of all that comes before the first replay, the first test included."""
    watch = Stopwatch()
    import triton  # as the engine would, within the time

    from caffe_compat.engine.kernels import ahead

    with ExitStack() as patches:
        for owner, name, part in (
            (Engine, "__init__", "starting CUDA"),
            (Solver, "__init__", "building the nets"),
            (Runner, "prepare", "loading the data"),
            (ahead, "compile_side_by_side", "compiling side by side"),
            (triton.JITFunction, "run", "compiling in turn, and launching"),
            (Product, "forward", "cuDNN's first calls"),
            (Product, "bottom_gradient", "cuDNN's first calls"),
            (Product, "deliver_weight_gradient", "cuDNN's first calls"),
            (Proven, "_verdict", "the rest of the checks"),
            (Replayed, "_capture", "capturing"),
        ):
            timed = watch.timing(part, getattr(owner, name))
            patches.enter_context(patch.object(owner, name, timed))
        solver = subject.solver()
        solver.step(1)
        watch.switch("the rest")
        first = sum(watch.seconds.values())
        solver.step(WARM_UP - 1)
        watch.switch("the rest")
    parts = sorted(watch.seconds.items(), key=lambda item: -item[1])
    return {"first step, s": first, **{f"{part}, s": seconds for part, seconds in parts}}


def fast_run(subject: Subject) -> Figures:
    """Unlike the experiment's own job, this is due again when the code has changed."""
    with tempfile.TemporaryDirectory() as out:
        words = ["reproduce", "simplenet-fast", "--out", out, "--precision", subject.precision]
        if status := main([*words, *(_TRIAL if subject.device == "cpu" else ("-gpu", "0"))]):
            raise SystemExit(status)
        (folder,) = Path(out).glob("*/seed-*")
        record = Record.load(folder)
    return {"whole run, s": record.seconds, "best accuracy": record.best}
