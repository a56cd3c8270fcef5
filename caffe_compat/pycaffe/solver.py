"""pycaffe's solvers."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import fsdecode
from typing import Any, ClassVar, Self

from ..files import StrPath
from ..layers.data import BatchSource
from ..proto.definitions import SolverDefinition, read_solver
from ..proto.forks import choosing
from ..proto.schema import SolverParameter
from . import session
from .nccl import NCCL
from .net import Net
from .notebook import progress
from .training import WatchedSolver
from .vectors import NetVec


class Solver:
    """It runs on the device of the mode in force when it is made; `solver_mode` plays no part."""

    forced_type: ClassVar[str | None] = None

    def __init__(self, path: StrPath, *, fork: str | Sequence[str] | None = None) -> None:
        session.ensure_log()
        forced = [f"type={self.forced_type}"] if self.forced_type else []
        definition = read_solver(fsdecode(path), forced)
        _as_rank(definition.param, session.solver_rank())
        self._build(definition, fork)
        self._core.finetune(definition.weights())

    def _build(self, definition: SolverDefinition, fork: str | Sequence[str] | None) -> None:
        self._fork, engine = fork, session.engine(training=True)
        with choosing(fork, definition.weights()):
            self._core = WatchedSolver(definition, engine, session.stream())
        for layer in self._core.net.sequence:
            if isinstance(layer, BatchSource):
                layer.shard(session.solver_rank(), session.solver_count())
        self.param = definition.param
        self.net, *tests = (Net._over(runner.passes) for runner in self._core.runners)
        self.test_nets = NetVec(tests)

    @property
    def iter(self) -> int:
        return self._core.iter

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        return copy.copy(self._core.schedule).advance(self.iter)

    def step(self, count: int) -> None:
        self._core.restart_loss_window()
        with self._running():
            self._core.step(count)

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file:
            self.restore(resume_file)
        with self._running(), progress(self._core):
            self._core.solve()

    def apply_update(self) -> None:
        """Update the weights from their diffs as they stand, and count an iteration."""
        self._core.apply_update()
        self._core.iter += 1

    def add_callback(
        self,
        on_start: Callable[[], object] | NCCL,
        on_gradients_ready: Callable[[], object] = lambda: None,
    ) -> None:
        """Functions to call before each iteration's passes, and after them; or an NCCL."""
        if isinstance(on_start, NCCL):
            self._core.on_gradients_ready.append(on_start.average_gradients)
        else:
            self._core.on_start.append(on_start)
            self._core.on_gradients_ready.append(on_gradients_ready)

    def snapshot(self) -> None:
        with self._running():
            self._core.snapshot()

    def restore(self, path: StrPath) -> None:
        with self._core.store.changing_weights():
            self._core.restore(fsdecode(path))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._core.store.fetch()
        try:
            yield
            self._core.snapshots.wait()  # the script may read the files at once
        finally:
            self._core.show()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A solver that goes on from the same point. It has no callbacks."""
        twin, state = object.__new__(type(self)), self._core.run_state.save()
        twin._build(copy.deepcopy(self._core.definition), self._fork)
        twin._core.run_state.restore(state, "the copy")
        twin._core.copy(self._core)
        return twin

    def __del__(self) -> None:
        if hasattr(self, "_core"):
            self._core.release()

    def __repr__(self) -> str:
        place = f"iteration {self.iter:,} of {self.param.max_iter:,}"
        parts = f"{self.param.type}, {place}, lr {self.lr:g}, {len(self.test_nets)} test net(s)"
        return f"<Solver {self._core.definition.origin}: {parts}>"


def _as_rank(param: SolverParameter, rank: int) -> None:
    """As in Caffe, rank k has seed + k, and only rank 0 displays, tests and snapshots."""
    if not rank:
        return
    if param.random_seed >= 0:
        param.random_seed += rank
    for field in "display", "snapshot", "test_iter", "test_net", "test_net_param", "test_state":
        param.ClearField(field)
    param.snapshot_after_train = False


def get_solver(path: StrPath, *, fork: str | Sequence[str] | None = None) -> Solver:
    solver, kinds = Solver(path, fork=fork), {x.forced_type: x for x in SGDSolver.__subclasses__()}
    solver.__class__ = kinds.get(solver.param.type, SGDSolver)
    return solver


class SGDSolver(Solver):
    forced_type = "SGD"


class NesterovSolver(SGDSolver):
    forced_type = "Nesterov"


class AdaGradSolver(SGDSolver):
    forced_type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    forced_type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    forced_type = "AdaDelta"


class AdamSolver(SGDSolver):
    forced_type = "Adam"
