"""Running an experiment through all its stages, from wherever it stopped."""

import copy
import hashlib
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.standard import default_folder, make_data_set
from ..engine.engine import Engine
from ..engine.runner import Pass
from ..errors import CaffeError
from ..glog import log, log_also_to
from ..leap_out.leap import Leap, leap_out
from ..proto.definitions import SolverDefinition, read_solver
from ..proto.text.files import override
from ..shipped_files import users_or_shipped
from ..solver.claim import claimed
from ..solver.names import SnapshotNames
from ..solver.nets import net_definitions
from ..solver.solver import Solver
from ..views.monitor.progress import progress_bar
from .experiments import Experiment, experiment, experiments
from .pretrained import write_pretrained
from .record import Record
from .windows import Means, logged_means

_SCALED_FIELDS = ("max_iter", "test_interval", "display", "snapshot", "average_loss")

MakeEngine = Callable[[SolverDefinition], Engine]


@dataclass(frozen=True)
class Options:
    out: Path
    source: Path | None = None  # of the published data files
    pretrained: str | None = None
    settings: Sequence[str] = ()
    scale: float = 1

    def scaled(self, iterations: int) -> int:
        return max(round(iterations * self.scale), 1) if iterations else 0


class Run:
    """One seed of one experiment. `offset` is added to the solver file's own seed."""

    def __init__(self, subject: Experiment, offset: int, options: Options) -> None:
        self.subject, self.options = subject, options
        self.parent = Run(experiment(subject.after), offset, options) if subject.after else None
        self.definition = definition = read_solver(users_or_shipped(subject.solver))
        param = definition.param
        param.net = str(users_or_shipped(param.net))
        for field in filter(param.HasField, _SCALED_FIELDS):
            setattr(param, field, options.scaled(getattr(param, field)))
        param.stepvalue[:] = list(map(options.scaled, param.stepvalue))
        if subject.stage:
            param.train_state.stage.append(subject.stage)
        override(param, definition.origin, options.settings)
        if not param.test_iter:
            raise definition.error("an experiment needs a test net", "test_iter")
        param.snapshot_format = param.BINARYPROTO
        param.random_seed = max(param.random_seed, 0) + offset
        self.folder = options.out / subject.name / f"seed-{param.random_seed}"
        param.snapshot_prefix, param.snapshot_after_train = str(self.folder / "run"), True
        # The iterations from which other experiments resume.
        self.kept = {
            options.scaled(e.at) for e in experiments().values() if e.after == subject.name
        }

    def complete(self, make_engine: MakeEngine, until: float = math.inf) -> Record:
        """Do whatever is left of this run, or pause it at its first test from iteration `until` on.

        Raises KeyboardInterrupt after any other stop.
        """
        engine = make_engine(self.definition)
        fresh = Record(self.fingerprint(engine.precision), engine.precision, engine.device_name)
        record = fresh.or_earlier(self.folder)
        if record.finished or min(record.iterations, self.resumes_at) >= until:
            return record
        if self.parent and not self.snapshots():
            self.parent.complete(make_engine, until=self.options.scaled(self.subject.at))
        data = self.subject.data
        make_data_set(data, default_folder(data), self.options.source, self.subject.pad)
        self.folder.mkdir(parents=True, exist_ok=True)
        with claimed(SnapshotNames(self.definition)), log_also_to(self.folder / "log.txt"):
            log.info(f"Reproducing {self.subject.name} in {self.folder}")
            self._train(Solver(self.definition, engine), record, until)
        return record

    def window_means(self) -> Means:
        return logged_means(self.folder / "log.txt", self.subject.windows, self.options.scaled)

    def fingerprint(self, precision: str) -> str:
        """A hash of everything that decides the result."""
        param = copy.deepcopy(self.definition.param)
        for incidental in "net", "snapshot_prefix", "display", "snapshot", "solver_mode":
            param.ClearField(incidental)
        messages = [param, *(net.param for net in net_definitions(self.definition))]
        source = self.options.pretrained if self.subject.pretrained else None
        facts = [precision, source, self.parent and self.parent.fingerprint(precision)]
        parts = [repr(facts).encode(), *(message.SerializeToString() for message in messages)]
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def snapshots(self) -> dict[int, Path]:
        states = SnapshotNames(self.definition).states()
        return {iteration: path for path, iteration in states.items()}

    @property
    def resumes_at(self) -> int:
        return max(self.snapshots(), default=0)

    def _train(self, solver: Solver, record: Record, until: float) -> None:
        self._start(solver)
        record.tests = {t: score for t, score in record.tests.items() if t < solver.iter}
        record.save(self.folder)
        began = time.perf_counter() - record.seconds

        def update(finished: bool) -> None:
            record.seconds, record.finished = time.perf_counter() - began, finished
            record.save(self.folder)
            self._prune()

        def note(index: int, scores: Pass) -> None:
            if "accuracy" not in scores.outputs:
                raise solver.net.origin.error('an experiment needs an output named "accuracy"')
            if index == 0:
                record.tests[solver.iter] = round(100 * scores.outputs["accuracy"].item(), 3)
                update(finished=False)
                if until <= solver.iter < solver.param.max_iter:
                    solver.requests.stop = True

        solver.on_test, solver.extra_snapshots = note, self.kept
        effects = {"SIGINT": "stop", "SIGTERM": "stop", "SIGHUP": "snapshot"}
        with solver.requests.from_signals(effects), progress_bar(solver):
            solver.solve()
            if solver.iter not in record.tests:
                solver.test_all()
        update(finished=not solver.requests.stop)
        if solver.requests.stop and record.iterations < until:
            log.info("Run the same command to carry on.")
            raise KeyboardInterrupt

    def _start(self, solver: Solver) -> None:
        """From this run's own newest snapshot, its parent's, pretrained weights, or nothing."""
        staging = self.folder / "start"
        shutil.rmtree(staging, ignore_errors=True)
        if snapshots := self.snapshots():
            solver.restore(snapshots[max(snapshots)])
        elif self.parent:
            at = self.options.scaled(self.subject.at)
            if not (state := self.parent.snapshots().get(at)):
                raise CaffeError(
                    f"{self.parent.folder} has no snapshot of iteration {at} to resume"
                )
            if self.subject.widen:
                state = leap_out(self.parent.definition, state, Leap(self.subject.widen), staging)
            solver.restore(state)
        elif self.subject.pretrained:
            staging.mkdir()
            weights = staging / "pretrained.caffemodel"
            write_pretrained(self.subject.pretrained, self.options.pretrained, weights)
            solver.finetune([weights])
        shutil.rmtree(staging, ignore_errors=True)

    def _prune(self) -> None:
        snapshots = self.snapshots()
        for iteration in sorted(snapshots)[:-1]:
            if iteration not in self.kept:
                snapshots[iteration].unlink()
                snapshots[iteration].with_suffix(".caffemodel").unlink(missing_ok=True)
