"""Applying an update rule to a whole arena."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .arena import Arena

_ROWS_AT_ONCE = 256  # on the CPU, so that the rule's intermediate values stay in cache


@dataclass(frozen=True)
class Update:
    """`rule(g, h, v, rate, *constants)` gives the step and the new h and v; see solver.rules."""

    rule: Callable[..., tuple[Tensor, Tensor, Tensor]]
    constants: tuple[float, float, float]
    history_slots: int
    weight_decay: float
    l1: bool
    keep_steps: bool  # leave each step in the gradients, as Caffe does, instead of zeros
    is_sgd: bool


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
        if update.weight_decay:
            g = torch.addcmul(g, decay, w.sign() if update.l1 else w)
        step, *moved = update.rule(g, history[0], history[-1], r, *update.constants)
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
