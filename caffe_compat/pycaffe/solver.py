"""pycaffe's solvers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from ..files import StrPath
from ..graph.net import Net as Graph
from ..proto.definitions import read_solver
from ..proto.forks import choosing
from ..solver import solver as core
from . import session
from .mirror import Mirror
from .net import Net
from .passes import Passes


class Solver:
    """It runs on the device of the mode in force when it is made; `solver_mode` plays no part."""

    forced_type: ClassVar[str | None] = None

    def __init__(self, path: StrPath, *, fork: str | Sequence[str] | None = None) -> None:
        session.ensure_log()
        definition = read_solver(path, [f"type={self.forced_type}"] if self.forced_type else [])
        engine, self._passes = session.engine(training=True), list[Passes]()

        def watch(net: Graph) -> None:
            self._passes.append(Passes(net, engine))

        with choosing(fork, definition.weights()):
            self._core = core.Solver(definition, engine, stream=session.stream, watch=watch)
        self._core.finetune(definition.weights())
        self.param = definition.param
        self.net, *self.test_nets = map(Net._over, self._passes)

    @property
    def iter(self) -> int:
        return self._core.iter

    @property
    def lr(self) -> float:
        return self._core.schedule.rate(self.iter)

    def step(self, count: int) -> None:
        self._core.restart_loss_window()
        with self._running():
            self._core.step(count)

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file:
            self.restore(resume_file)
        with self._running():
            self._core.solve()

    def snapshot(self) -> None:
        with self._running():
            self._core.snapshot()

    def restore(self, path: StrPath) -> None:
        with Mirror.computing():
            self._core.restore(path)

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    @contextmanager
    def _running(self) -> Iterator[None]:
        ticks = [each.net.noise.counter[1].item() for each in self._passes]
        with Mirror.computing():
            yield
            self._core.snapshots.wait()  # the script may read the files at once
            for passes, before in zip(self._passes, ticks, strict=True):
                if passes.net.noise.counter[1] != before:
                    passes.adopt()


def get_solver(path: StrPath, *, fork: str | Sequence[str] | None = None) -> Solver:
    return Solver(path, fork=fork)


class SGDSolver(Solver):
    forced_type = "SGD"


class NesterovSolver(Solver):
    forced_type = "Nesterov"


class AdaGradSolver(Solver):
    forced_type = "AdaGrad"


class RMSPropSolver(Solver):
    forced_type = "RMSProp"


class AdaDeltaSolver(Solver):
    forced_type = "AdaDelta"


class AdamSolver(Solver):
    forced_type = "Adam"
