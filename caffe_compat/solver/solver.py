"""The training loop."""

import math
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from ..engine.arena import Arena
from ..engine.engine import Engine
from ..engine.ranks.gradients import GradientSum
from ..engine.ranks.group import ALONE, Ranks
from ..engine.runner import Pass, Runner, place
from ..engine.step import TrainStep
from ..engine.update import flush_history
from ..errors import CaffeError
from ..files import StrPath
from ..glog import log, routine_log
from ..graph.net import Net
from ..graph.weights import share_weights
from ..load import load_weights
from ..proto.definitions import SolverDefinition
from ..proto.schema import ResumeState, SolverState
from ..proto.weights.files import read_weights
from ..rng.stream import RandomStream
from .changes import training_of, warn_of_changes
from .debug import DebugRunner
from .memory import suggesting_smaller_batches
from .nets import check_settings
from .policies import Schedule
from .ranks import build_own_nets, start_alike
from .report import Display, report_clipping
from .resume import RunState
from .rules import make_update
from .signals import Requests
from .snapshot import SnapshotWriter
from .state import load_snapshot, read_state
from .testing import Tester


class Solver:
    """With several ranks, each has one and makes the same calls. Rank 0 alone touches snapshots."""

    # For pycaffe: each step is left in the gradients, and test nets start with their own weights.
    in_view = False

    def __init__(
        self,
        definition: SolverDefinition,
        engine: Engine,
        *,
        stream: RandomStream | None = None,
        ranks: Ranks = ALONE,
        keep: int | None = None,
    ) -> None:
        self.definition, self.engine, self.ranks = definition, engine, ranks
        self.param = param = definition.param
        check_settings(definition)
        update, self.schedule = make_update(definition), Schedule(definition)
        update = replace(update, keep_steps=True) if self.in_view else update
        nets = build_own_nets(definition, engine, stream or RandomStream(), ranks)
        self.net, *self.test_nets = nets
        for extension in self.schedule.extensions:
            update = extension.update(update, self.net)
        for net in nets:
            place(net, engine)
        self.arena = arena = Arena(self.net, engine, update.history_slots)
        for net in () if self.in_view else self.test_nets:
            share_weights(net, self.net)
        tests = param.max_iter // max(param.test_interval, 1) + 1
        passes = param.max_iter * param.iter_size, *(tests * count for count in param.test_iter)
        runner, *self.test_runners = map(self.new_runner, nets, passes)
        overlap = not param.debug_info  # which reads this rank's own gradients
        summed = GradientSum(self.net, arena, engine, overlap) if ranks.count > 1 else None
        self.train_step = TrainStep(
            runner, arena, update, param.iter_size, param.clip_gradients, summed
        )
        self.tester = Tester(param, self.test_runners, self.schedule.extensions)
        self.snapshots = SnapshotWriter(definition, self.net, arena, keep)
        self.requests = Requests()
        self.extra_snapshots: set[int] = set()  # iterations, besides those of `snapshot`
        # Given a test net's index and means; and an iteration, its rate and its last pass.
        self.on_test: Callable[[int, Pass], None] | None = None
        self.on_display: Callable[[int, float, Pass], None] | None = None
        self.iter = 0
        self._losses: deque[float] = deque(maxlen=param.average_loss)
        self.run_state = RunState(param, nets, self._losses, self.train_step.loss_scale, ranks)
        self._before_test: ResumeState | None = None
        self._display = Display(self.net, param.display, self.iter)

    def new_runner(self, net: Net, passes: int) -> Runner:
        kind = DebugRunner if self.param.debug_info else Runner
        return kind(net, self.engine, self.arena, passes)

    @property
    def loss(self) -> float | None:
        """The mean of the last `average_loss` losses read so far. Any thread may ask."""
        losses = self._losses.copy()
        return fmean(losses) if losses else None

    def finetune(self, paths: Sequence[StrPath]) -> None:
        """Load weights files in order, by layer name."""
        if self.ranks.is_root:
            for path in paths:
                log.info(f"Finetuning from {path}")
            load_weights([self.net, *self.test_nets], [read_weights(path) for path in paths])
        start_alike(self.arena, self.ranks)
        self.run_state.first_weights = zlib.crc32(self.arena.weights.cpu().numpy().data)

    def restore(self, path: StrPath, spared: Sequence[StrPath] = ()) -> None:
        """`keep` deletes none of the `spared` models, even if this run wrote them."""
        log.info(f"Resuming from {path}")
        loaded = SolverState()
        if self.ranks.is_root:
            saved = read_state(path, with_history=False)
            warn_of_changes(path, saved, self.definition, self.net, self.engine.precision)
            loaded = load_snapshot(path, self.net, self.arena)
            self.snapshots.resumed_from(path, loaded, spared)
        state = self.ranks.gather(loaded)[0]
        start_alike(self.arena, self.ranks)
        self.iter, self.schedule.current_step = state.iter, max(state.current_step, 0)
        if state.HasField("resume"):
            self.run_state.restore(state.resume, str(path))
            for extension in self.schedule.extensions:
                extension.restore(state.resume)
        else:
            log.info(
                "The snapshot holds no data position: reading from the first record, as Caffe does."
            )
        log.info(f"Resumed after {self.iter} iterations, at rate {self.schedule.rate(self.iter):g}")

    def solve(self) -> None:
        """Train to max_iter, or until a stop is requested. Call `finetune` or `restore` first."""
        param = self.param
        if self.ranks.is_root and (param.snapshot or param.snapshot_after_train):
            self.snapshots.claim()
        log.info(f"Solving {self.net.name}")
        log.info(f"Learning Rate Policy: {param.lr_policy}")
        if self.iter and self.iter >= param.max_iter:
            log.warning(
                f"{self.definition.origin.at('max_iter')}: nothing is left to do: max_iter is "
                f"{param.max_iter}, and {self.iter} iterations are done. To train on, raise it"
            )
        try:
            stopped = self.step(param.max_iter - self.iter)
            if (stopped or param.snapshot_after_train) and not self._due(param.snapshot):
                self.snapshot()
            self.snapshots.wait()
            if not stopped and self._due(param.display):
                self._losses.append(self.train_step.runner.score().loss.item())
                log.info(f"Iteration {self.iter}, loss = {self.loss:g}")
            if not stopped and self._due(param.test_interval):
                self.test_all()
        finally:
            self.snapshots.finish()
        log.info("Optimization stopped early." if stopped else "Optimization Done.")

    def step(self, count: int) -> bool:
        """Run iterations, with the tests, displays and snapshots that fall due. True if stopped."""
        param, requests, stop = self.param, self.requests, False
        self._display = Display(self.net, param.display, self.iter)
        if self.ranks.is_root and 0 < param.snapshot <= self.iter % (param.snapshot or 1) + count:
            self.snapshots.claim()  # a refusal comes before the work, not after it
        for _ in range(count):
            if self._due(param.test_interval) and (self.iter or param.test_initialization):
                self.test_all()
                (stop,) = self.ranks.any(requests.stop)
                if stop:
                    break
            self.iterate(display=self._due(param.display))
            stop, wanted = self.ranks.any(requests.stop, requests.snapshot)
            if wanted or self.iter in self.extra_snapshots or self._due(param.snapshot):
                self.snapshot()
            if stop:
                break
        self._catch_up()
        return stop

    def iterate(self, display: bool = False) -> None:
        """One update."""
        param, step = self.param, self.train_step
        now, previous_step = self.iter, self.schedule.current_step
        if display and param.clip_gradients >= 0:
            self._catch_up()  # so that earlier steps' clipping lines come before this display
        if isinstance(step.runner, DebugRunner):
            step.runner.logging = display
        for extension in self.schedule.extensions:
            extension.before_iteration(self)
        with suggesting_smaller_batches(self.net, "iter_size", param.iter_size):
            result = self.train()
        self.iter += 1
        flush_history(step.update, self.arena, self.iter)
        self._before_test = None
        norms = self._read_steps() if display or step.unread == step.max_unread else []
        if display:
            self._display.show(now, fmean(self._losses), result)
        self.schedule.report_drop(now, previous_step)
        if display:
            rate = self.schedule.rate(now)
            routine_log.info(f"Iteration {now}, lr = {rate:g}")
            if self.on_display:
                self.on_display(now, rate, result)
        report_clipping(norms, param.clip_gradients)

    def train(self) -> Pass:
        """An iteration's passes and its update."""
        step = self.train_step
        return step(self.next_rate if step.update.awaits_loss else self.next_rate())

    def next_rate(self) -> float:
        """With the rule's correction. Call once for each update."""
        if self.train_step.update.awaits_loss:
            window = [*self._losses, self.train_step.latest_loss()][-self.param.average_loss :]
            loss = self.ranks.gather(fmean(window))[0]
            for extension in self.schedule.extensions:
                extension.observe(loss, self.iter, self.schedule)
        return self.train_step.update.corrected(self.schedule.advance(self.iter), self.iter)

    def restart_loss_window(self) -> None:
        self._losses.clear()

    def test_all(self) -> None:
        self._catch_up()
        # A snapshot taken during a test resumes by running the whole test again.
        self._before_test = self.run_state.save()
        for index in range(len(self.test_nets)):
            if self.requests.stop or not (mean := self.tester.run(index, self.iter, self._heed)):
                return
            if index == 0 and self.tester.score:
                self.snapshots.tested(self.iter, self.tester.score.merit)
            if self.on_test:
                self.on_test(index, mean)

    def snapshot(self) -> None:
        self._catch_up()
        self.requests.snapshot = False
        resume = self._before_test or self.run_state.save()
        if self.ranks.is_root:
            state = SolverState(iter=self.iter, current_step=self.schedule.current_step)
            state.resume.CopyFrom(resume)
            state.resume.training.CopyFrom(training_of(self.param, self.net, self.engine.precision))
            for extension in self.schedule.extensions:
                extension.save(state.resume)
            self.snapshots.write(state)

    def _due(self, interval: int) -> bool:
        return bool(interval) and self.iter % interval == 0

    def _heed(self) -> bool:
        """Act on requests during a test, which rank 0 runs alone. True if it is to stop."""
        self.ranks.check()
        if self.requests.snapshot:
            self.snapshot()
        return self.requests.stop

    def _catch_up(self) -> None:
        if self.train_step.unread:
            report_clipping(self._read_steps(), self.param.clip_gradients)

    def _read_steps(self) -> list[float]:
        """Wait for the device, raise any fault met since the last time, and return the norms."""
        steps = self.train_step.read()
        self.net.check()
        self.snapshots.poll()
        for iteration, (loss, _) in enumerate(steps, self.iter - len(steps)):
            if not math.isfinite(loss):
                remedy = " or --precision bf16" if self.engine.precision == "fp16" else ""
                raise CaffeError(
                    f"{self.definition.origin}: the loss is {loss} at iteration {iteration}. "
                    f"Training has diverged; try a lower base_lr{remedy}"
                )
            self._losses.append(loss)
        return [norm for _, norm in steps]
