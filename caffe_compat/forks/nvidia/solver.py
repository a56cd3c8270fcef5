"""NVIDIA's ramp-up, least rate and LARC."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ...engine.arena import Arena
from ...engine.update import Update
from ...graph.net import Net
from ...proto.definitions import SolverDefinition
from ...solver.extensions import Extension, register_extension
from ...solver.policies import Schedule


@register_extension
class RampUp(Extension):
    """From rampup_lr to base_lr along a parabola. No rate is below min_lr, where poly ends."""

    honours = ("rampup_interval", "rampup_lr", "min_lr")

    def rate(self, rate: float, iteration: int, schedule: Schedule) -> float:
        param = self.param
        if iteration < param.rampup_interval:
            share = (iteration / param.rampup_interval) ** 2
            rate = param.rampup_lr + (param.base_lr - param.rampup_lr) * share
        elif param.lr_policy == "poly" and param.base_lr:
            rate += param.min_lr * (1 - rate / param.base_lr)
        return float(max(rate, param.min_lr))


class LocalRates(Extension):
    """In place of its lr_mult, each blob that learns gets a multiple that follows from its norms.

    As in the forks, only SGD does this, and only if the first field of `honours` is true.
    """

    def multiple(self, weights: Tensor, gradient: Tensor) -> Tensor:
        """From the norms, which are above 0. The gradient has no weight decay yet."""
        raise NotImplementedError

    def limited(self, multiple: Tensor, rate: Tensor) -> Tensor:
        return multiple

    def update(self, update: Update, net: Net) -> Update:
        if self.param.type != "SGD" or not getattr(self.param, self.honours[0]):
            return update
        if update.before:
            raise self.definition.error("choose one of larc and local_lr_auto", self.honours[0])
        return replace(update, weight_decay=0, before=partial(self._rescale, update, net))

    @torch.no_grad()
    def _rescale(self, plain: Update, net: Net, arena: Arena, rate: Tensor, factor: Tensor) -> None:
        """Adds the weight decay too, since that is multiplied along with the gradient."""
        for each in net.learnables:
            w, g = (x[arena.rows(each.blob)] for x in (arena.weights, arena.gradients))
            if each.lr_mult > 0:
                # By rows first, since one float32 sum of millions of squares would lose digits.
                norms = w.norm(dim=1).norm(), g.norm(dim=1).norm() * factor
                multiple = self.multiple(*norms).where((norms[0] > 0) & (norms[1] > 0), 1)
                g.addcmul_(
                    w.sign() if plain.l1 else w, plain.weight_decay * each.decay_mult / factor
                )
                g.mul_(self.limited(multiple, rate) / each.lr_mult)


@register_extension
class Larc(LocalRates):
    """The local rate (1 - momentum) eta |w| / |g| multiplies the rate or, with "clip", caps it."""

    honours = ("larc", "larc_policy", "larc_eta")

    def __init__(self, definition: SolverDefinition) -> None:
        super().__init__(definition)
        if self.param.larc_policy not in ("scale", "clip"):
            raise definition.error('larc_policy must be "scale" or "clip"', "larc_policy")

    def multiple(self, weights: Tensor, gradient: Tensor) -> Tensor:
        return weights / gradient * float((1 - self.param.momentum) * self.param.larc_eta)

    def limited(self, multiple: Tensor, rate: Tensor) -> Tensor:
        if self.param.larc_policy == "scale":
            return multiple
        return torch.where(multiple < rate, multiple / rate, 1)
