"""What a probe measures, and timing its step."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

from caffe_compat.engine.engine import Engine
from caffe_compat.engine.timing import WARM_UP, milliseconds
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

Figures = dict[str, float]


@dataclass(frozen=True)
class Subject:
    path: str  # of a solver
    device: str = "cpu"  # on which a probe is only tried
    precision: str = "fp32"

    @property
    def repeats(self) -> int:
        return 1 if self.device == "cpu" else 50

    def engine(self) -> Engine:
        return Engine(torch.device(self.device), self.precision)

    def solver(self, engine: Engine | None = None) -> Solver:
        return Solver(read_solver(self.path), engine or self.engine())

    def time(self, engine: Engine, work: Callable[[], object]) -> float:
        """The median milliseconds of three laps, once any graph has been captured."""
        milliseconds(engine, work, min(WARM_UP, self.repeats))
        return statistics.median(milliseconds(engine, work, self.repeats) for _ in range(3))

    def step_time(self) -> float:
        solver = self.solver()
        return self.time(solver.engine, solver.iterate)
