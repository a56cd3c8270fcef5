"""SGD with momentum, and Adam, as one pass over memory, by torch's fused optimizers."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ...graph.parameters import Learnable
from ..arena import Arena
from ..update import Constants, Update
from .recording import on_host

_LEAST_RATE = 1e-8  # below it, 1 - rate keeps too few of the rate's digits

Columns = Sequence[Sequence[Tensor]]  # some blobs' weights, gradients, and each slot of history


def _sgd(columns: Columns, rate: float, decay: float, c: Constants) -> None:
    """torch's h = momentum h + (1 - dampening) g; w -= lr h is Caffe's rule if lr is 1."""
    w, g, h = map(list, columns)
    if 0 < abs(rate) < _LEAST_RATE:
        torch._foreach_mul_(g, rate)
        rate, decay = 1.0, decay * rate
    torch._fused_sgd_(
        w, g, h, lr=1.0, weight_decay=decay, momentum=c.momentum, dampening=1 - rate,
        nesterov=False, maximize=False, is_first_step=False,
    )  # fmt: skip


def _adam(columns: Columns, rate: float, decay: float, c: Constants) -> None:
    """A huge count of steps turns off torch's bias correction. Caffe's is in the rate."""
    w, g, h, v = map(list, columns)
    torch._fused_adam_(
        w, g, h, v, [], [torch.tensor(1e30)] * len(w), lr=rate, weight_decay=decay,
        beta1=c.momentum, beta2=c.momentum2, eps=c.delta, amsgrad=False, maximize=False,
    )  # fmt: skip


def suits_cpu_update(update: Update) -> bool:
    if update.cpu_kernel == "adam":
        return not update.l1 and not update.keep_steps  # SGD's step is its history; Adam's is lost
    return update.cpu_kernel == "sgd" and not update.l1 and update.constants.momentum > 0


class CpuUpdate:
    """`update_blob` updates single blobs during the backward pass; a call then does the rest."""

    def __init__(
        self, update: Update, arena: Arena, rate: Tensor, learnables: Sequence[Learnable]
    ) -> None:
        self._update, self._rate = update, rate
        self._kernel = _adam if update.cpu_kernel == "adam" else _sgd
        self._blobs: dict[int, tuple[tuple[float, float], list[Tensor]]] = {}
        for each in learnables:
            flats = arena.weights, arena.gradients, *arena.history
            buffers = [flat[arena.rows(each.blob)].view(-1)[: each.blob.numel()] for flat in flats]
            self._blobs[id(each.blob)] = (each.lr_mult, each.decay_mult), buffers
        self._left = self._blobs.copy()

    def update_blob(self, blob: Tensor, gradient: Tensor) -> None:
        multipliers, (w, g, *history) = self._left.pop(id(blob))
        on_host(self._step, *multipliers, [[each] for each in (w, gradient.view(-1), *history)])
        if self._update.keep_steps:
            g.copy_(history[0])

    def __call__(self, factor: Tensor | None, finite: Tensor | None) -> None:
        assert finite is None
        groups = defaultdict(list)
        for multipliers, buffers in self._left.values():
            groups[multipliers].append(buffers)
        self._left = self._blobs.copy()
        for multipliers, group in groups.items():
            _, g, h, *_ = columns = list(zip(*group, strict=True))
            if factor is not None:
                torch._foreach_mul_(g, factor)
            on_host(self._step, *multipliers, columns)
            if self._update.keep_steps:
                torch._foreach_copy_(g, h)
            else:
                torch._foreach_zero_(g)

    def _step(self, lr_mult: float, decay_mult: float, columns: Columns) -> None:
        rate, decay = lr_mult * self._rate.item(), decay_mult * self._update.weight_decay
        self._kernel(columns, rate, decay, self._update.constants)
