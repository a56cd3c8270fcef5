"""SGD with momentum as one pass over memory, where the rule as it is written takes seven.

torch's kernel computes h = momentum h + (1 - dampening) g, then w -= lr h. With lr 1 and
1 - dampening as the rate, that is Caffe's rule.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ...graph.parameters import Learnable
from ..arena import Arena
from ..update import Update

_LEAST_RATE = 1e-8  # below it, 1 - rate keeps too few of the rate's digits

Multipliers = tuple[float, float]
Buffers = tuple[Tensor, Tensor, Tensor]  # weights, gradients, history


def suits_sgd(update: Update) -> bool:
    return update.cpu_kernel == "sgd" and update.constants.momentum > 0 and not update.l1


class FusedSgd:
    """`update_blob` updates single blobs during the backward pass; a call then does the rest."""

    def __init__(
        self, update: Update, arena: Arena, rate: Tensor, learnables: Sequence[Learnable]
    ) -> None:
        self._update, self._rate = update, rate
        self._blobs: dict[int, tuple[Multipliers, Buffers]] = {}
        for each in learnables:
            w, g, h = (
                flat[arena.rows(each.blob)].view(-1)[: each.blob.numel()]
                for flat in (arena.weights, arena.gradients, arena.history[0])
            )
            self._blobs[id(each.blob)] = (each.lr_mult, each.decay_mult), (w, g, h)
        self._left = self._blobs.copy()

    def update_blob(self, blob: Tensor, gradient: Tensor) -> None:
        multipliers, (w, g, h) = self._left.pop(id(blob))
        self._step(multipliers, [w], [gradient.view(-1)], [h])
        if self._update.keep_steps:
            g.copy_(h)

    def __call__(self, factor: Tensor | None, finite: Tensor | None) -> None:
        assert finite is None
        groups = defaultdict(list)
        for multipliers, buffers in self._left.values():
            groups[multipliers].append(buffers)
        self._left = self._blobs.copy()
        for multipliers, group in groups.items():
            w, g, h = map(list, zip(*group, strict=True))
            if factor is not None:
                torch._foreach_mul_(g, factor)
            self._step(multipliers, w, g, h)
            if self._update.keep_steps:
                torch._foreach_copy_(g, h)
            else:
                torch._foreach_zero_(g)

    def _step(
        self, multipliers: Multipliers, w: list[Tensor], g: list[Tensor], h: list[Tensor]
    ) -> None:
        (lr_mult, decay_mult), update = multipliers, self._update
        rate, decay = lr_mult * self._rate.item(), decay_mult * update.weight_decay
        if 0 < abs(rate) < _LEAST_RATE:
            torch._foreach_mul_(g, rate)
            rate, decay = 1.0, decay * rate
        torch._fused_sgd_(
            w,
            g,
            h,
            weight_decay=decay,
            momentum=update.constants.momentum,
            lr=1.0,
            dampening=1 - rate,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
