"""One iteration of training, which on a GPU never waits for the device."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from .arena import Arena
from .cpu.recording import Recorded, on_host, suits_recording
from .fused_update import fused_update
from .ranks.gradients import GradientSum
from .runner import Pass, Runner
from .streams import Replayed
from .update import Update, apply_update

MAX_UNREAD_STEPS = 1000

_T = TypeVar("_T")

Apply = Callable[[Tensor | None, Tensor | None], None]
Replay = Replayed[_T] | Recorded[_T]


class Tape:
    """The latest values of a scalar, kept on the device until the host asks."""

    def __init__(self, length: int, device: torch.device) -> None:
        self._length, self._values = length, torch.zeros(length, device=device)

    def push(self, value: Tensor) -> None:
        value, values = value.detach().view(1), self._values
        values.copy_(value if self._length == 1 else torch.cat([values[1:], value]))

    def latest(self, count: int) -> Tensor:
        older = self._length - count
        return (self._values[older:] if older else self._values).cpu()


class LossScale:
    """Keeps fp16 gradients in range: halves on overflow, doubles after a long run without."""

    START, CALM_STEPS, LIMIT = 1024.0, 1000, 2.0**24

    def __init__(self, device: torch.device) -> None:
        self.state = torch.tensor([self.START, 0], device=device)
        self.value, self._calm = self.state

    def adapt(self, finite: Tensor) -> None:
        calm = (self._calm + 1) * finite
        factor = torch.where(finite, 1.0 + (calm == self.CALM_STEPS), 0.5)
        self.value.mul_(factor).clamp_(1 / self.LIMIT, self.LIMIT)
        self._calm.copy_(calm % self.CALM_STEPS)


class TrainStep:
    """`iter_size` passes, clipping, and the update. With one pass, all of it is one graph.

    With several ranks, `across_ranks` sums their gradients during the last pass.
    """

    def __init__(
        self,
        runner: Runner,
        arena: Arena,
        update: Update,
        iter_size: int,
        clip: float,
        across_ranks: GradientSum | None = None,
    ) -> None:
        self.runner, self.arena, self.update = runner, arena, update
        self.iter_size, self.clip, self._across_ranks = iter_size, clip, across_ranks
        engine, device = runner.engine, runner.engine.device
        self.loss_scale = LossScale(device) if engine.precision == "fp16" else None
        for layer in runner.net.sequence if self.loss_scale else ():
            if any(layer.param.loss_weight) and not layer.follows_loss_scale:
                raise layer.error("fp16 cannot scale this loss; use --precision bf16")
        # A GPU's losses are read in bulk, since that waits for it. A CPU's are read at every step.
        in_bulk = engine.on_gpu and not update.awaits_loss
        self.max_unread = max(1, MAX_UNREAD_STEPS // iter_size) if in_bulk else 1
        self.unread = 0
        self._losses = Tape(self.max_unread * iter_size, device)
        self._norms = Tape(self.max_unread, device)
        self._rate, self._rate_on_host = torch.zeros((), device=device), 0.0
        self._one = torch.ones((), device=device)
        # With nothing to sum, clip or rescale, each blob is updated as soon as backward has its
        # gradient.
        early = iter_size == 1 and clip < 0 and not self.loss_scale and not across_ranks
        early = early and not update.before and not update.awaits_loss
        fused = fused_update(update, runner, arena, self._rate, early)
        self._apply: Apply = fused or partial(apply_update, update, arena, self._rate)
        if fused and early:
            arena.consumer = fused.update_blob
        self.whole: Replay[Pass]
        self._pass_alone: Replay[Pass]
        self._update_alone: Replay[None]
        if not across_ranks and suits_recording(runner.net, engine):
            vars(runner.net.noise)["on_host"] = on_host
            self.whole = Recorded(self._pass_and_update, runner.net.seen)
            self._pass_alone = Recorded(self._pass, runner.net.seen)
            self._update_alone = Recorded(self._update, {})
        else:
            self.whole = runner.replayed(self._pass_and_update)
            one_pass = partial(across_ranks.watch, self._pass) if across_ranks else self._pass
            self._pass_alone = runner.replayed(one_pass)
            self._update_alone = Replayed(self._update, runner.capturable, engine.side)

    def __call__(self, rate: float | Callable[[], float]) -> Pass:
        """Returns the last pass, whose tensors the next call may overwrite.

        A `rate` that is a function is called between the passes and the update.
        """
        with self.runner.engine.current():
            result = self._step(rate)
        self.unread += 1
        self.arena.edits.count += 1
        return result

    def accumulate(self, other_pass: Callable[[], Pass] | None = None) -> Pass:
        """An iteration's passes alone, or others in their place. They add to the gradients."""
        consumer, self.arena.consumer = self.arena.consumer, None
        try:
            with self.runner.engine.current():
                for _ in range(self.iter_size):
                    result = (other_pass or self._next_pass)()
                    if other_pass:
                        self._losses.push(result.loss)
        finally:
            self.arena.consumer = consumer
        self.arena.edits.count += 1  # of statistics
        return result

    def apply(self, rate: float) -> None:
        """An iteration's update alone, from the gradients as they stand."""
        with self.runner.engine.current():
            self._set_rate(rate)
            self._update_alone()
        self.arena.edits.count += 1

    def _set_rate(self, rate: float) -> None:
        if rate != self._rate_on_host:
            self._rate.fill_(rate)
            self._rate_on_host = rate

    def _step(self, rate: float | Callable[[], float]) -> Pass:
        if self.update.keep_steps:
            self.arena.gradients.zero_()
        if self.iter_size == 1 and not self._across_ranks and not callable(rate):
            self._set_rate(rate)
            self.runner.prepare()
            return self.whole(self.runner.steady_shapes)
        for _ in range(self.iter_size - 1):
            self._next_pass()
        with self._across_ranks.around_last_pass() if self._across_ranks else nullcontext():
            result = self._next_pass()
        self._set_rate(rate() if callable(rate) else rate)
        self._update_alone()
        return result

    def latest_loss(self) -> float:
        """The mean over the last iteration's passes. It waits for the device."""
        return self._losses.latest(self.iter_size).mean().item()

    def read(self) -> list[tuple[float, float]]:
        """The loss and gradient norm (0 unless clipping) of each step since the last reading."""
        count, self.unread = self.unread, 0
        losses = self._losses.latest(count * self.iter_size)
        if self.iter_size > 1:
            losses = losses.view(count, self.iter_size).mean(1)
        return list(zip(losses.tolist(), self._norms.latest(count).tolist(), strict=True))

    def _next_pass(self) -> Pass:
        self.runner.prepare()
        return self._pass_alone(self.runner.steady_shapes)

    def _pass_and_update(self) -> Pass:
        result = self._pass()
        self._update()
        return result

    def _pass(self) -> Pass:
        loss, outputs = self.runner.forward()
        value = loss.detach()
        self.runner.engine.side.run(lambda: self._losses.push(value))
        self.runner.backward(loss, self.loss_scale.value if self.loss_scale else self._one)
        return Pass(value, outputs)

    def _update(self) -> None:
        factor, finite = self._one / self.loss_scale.value if self.loss_scale else self._one, None
        if self._across_ranks:
            factor = factor / self._across_ranks.count
        if self.clip >= 0 or self.loss_scale:
            # By rows first, since one float32 sum of millions of squares would lose digits.
            norm = self.arena.gradients.norm(dim=1).norm() * factor
            if self.clip >= 0:  # on the sum over iter_size, as in Caffe
                self._norms.push(norm)
                factor = factor * torch.where(norm > self.clip, self.clip / norm, 1)
            if self.loss_scale:
                finite = norm < torch.inf
                self.loss_scale.adapt(finite)
        if self.iter_size > 1:
            factor = factor / self.iter_size
        if self.update.before:
            self.update.before(self.arena, self._rate, factor)
        self._apply(None if factor is self._one else factor, finite)
