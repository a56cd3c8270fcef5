"""An update rule with its settings, and applying it to a whole arena."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from .arena import Arena

_ROWS_AT_ONCE = 256  # on the CPU, so that the rule's intermediate values stay in cache
_FLUSH_INTERVAL = 32


class Constants(NamedTuple):
    """The solver's fields that rules read, by their own names."""

    momentum: float = 0.0
    momentum2: float = 0.999
    rms_decay: float = 0.99
    delta: float = 1e-8


@dataclass(frozen=True)
class Update:
    """One of Caffe's rules, and the settings that it runs under."""

    rule: Callable[..., tuple[Tensor, Tensor, Tensor]]
    history_slots: int = 1
    correction: Callable[[Constants, int], float] | None = None  # of the rate, at an iteration
    regularized: bool = True  # whether weight decay is added to the gradient before the rule
    constants: Constants = field(default_factory=Constants)
    weight_decay: float = 0
    l1: bool = False
    keep_steps: bool = False  # leave each step in the gradients, as Caffe does, instead of zeros
    cpu_kernel: str = ""  # the one of torch's fused optimizers that can do this rule
    # Run on the device before each update, once every gradient is there. It is given the arena,
    # the rate, and the factor by which the gradients will be multiplied.
    before: Callable[..., None] | None = None
    awaits_loss: bool = False  # if the rate depends on the loss of its own iteration

    def corrected(self, rate: float, iteration: int) -> float:
        return rate * self.correction(self.constants, iteration) if self.correction else rate

    def step(
        self, w: Tensor, g: Tensor, history: Sequence[Tensor], rate: Tensor | float, decay: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What to subtract from w, and the new history. `rate` and `decay` are the blob's own."""
        if self.weight_decay and self.regularized:
            g = torch.addcmul(g, decay, w.sign() if self.l1 else w)
        return self.rule(w, g, history[0], history[-1], rate, decay, self.constants)


@torch.no_grad()
def apply_update(
    update: Update, arena: Arena, rate: Tensor, factor: Tensor | None, finite: Tensor | None
) -> None:
    """Update from the gradients times `factor`, unless `finite` is false."""
    rows = _ROWS_AT_ONCE if arena.weights.is_cpu else max(len(arena.weights), 1)
    rates, decays = arena.multipliers[:, :1] * rate, arena.multipliers[:, 1:] * update.weight_decay
    buffers = (arena.weights, arena.gradients, rates, decays, *arena.history)
    for w, gradient, r, decay, *history in zip(*(b.split(rows) for b in buffers), strict=True):
        g = gradient if factor is None else gradient * factor
        step, *moved = update.step(w, g, history, r, decay)
        for old, new in zip(history, moved, strict=False):
            old.copy_(new if finite is None else new.where(finite, old))
        step = step if finite is None else step.where(finite, 0)
        w.sub_(step)
        if update.keep_steps:
            gradient.copy_(step)
        else:
            gradient.zero_()
    if arena.shadow is not None:
        arena.shadow.copy_(arena.weights)


def flush_history(update: Update, arena: Arena, iteration: int) -> None:
    """Now and then, zero the history that is too small for a normal float.

    A dead unit's history decays to such values and sticks there, and a CPU is many times slower
    on them. They change no step, unless `delta` is too small to outweigh their roots.
    """
    if iteration % _FLUSH_INTERVAL == 0 and arena.weights.is_cpu and update.constants.delta > 1e-12:
        for slot in arena.history:
            torch.hardshrink(slot, torch.finfo(slot.dtype).tiny, out=slot)
