"""Caffe's updates, of the weights and of BatchNorm's statistics."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ....engine.update import Update


class CaffeOptimizer(torch.optim.Optimizer):
    """Applies one of Caffe's rules, which differ from torch.optim's as soon as the rate changes."""

    def __init__(self, params: Iterable[Any], update: Update) -> None:
        super().__init__(params, {"lr": 0, "lr_mult": 1, "decay_mult": 1})
        self.update = update

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            group["steps"] = (done := group.get("steps", 0)) + 1
            rate = self.update.corrected(group["lr"], done) * group["lr_mult"]
            for w in group["params"]:
                g = torch.zeros_like(w) if w.grad is None else w.grad  # it decays all the same
                decay = w.new_full((), self.update.weight_decay * group["decay_mult"])
                history = self.state[w].get("history") or w.new_zeros(2).unbind()
                step, *self.state[w]["history"] = self.update.step(w, g, history, rate, decay)
                w -= step


def parameter_groups(
    net: nn.Module, multipliers: dict[str, tuple[float, float]], freeze: bool = True
) -> list[dict[str, Any]]:
    """A group for each lr_mult and decay_mult. With `freeze`, an lr_mult of 0 gets no gradient."""
    groups: dict[tuple[float, float], list[Tensor]] = {(1, 1): []}
    for name, parameter in net.named_parameters():
        pair = multipliers.get(name, (1, 1))
        if pair[0]:
            groups.setdefault(pair, []).append(parameter)
        elif freeze:
            parameter.requires_grad_(False)
    return [{"params": ws, "lr_mult": r, "decay_mult": d} for (r, d), ws in groups.items()]


def average_as_caffe(net: nn.Module) -> None:
    """Make each BatchNorm's statistics a weighted mean of the batches so far, and 0 before any."""

    def set_momentum(final: float, norm: Any, inputs: Any) -> None:
        count = int(norm.num_batches_tracked) + 1
        norm.momentum = final / (1 - (1 - final) ** count) if final else 1 / count

    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            norm.num_batches_tracked = norm.get_buffer("num_batches_tracked").cpu()  # read often
            norm.get_buffer("running_var").mul_(bool(norm.num_batches_tracked))
            norm.register_forward_pre_hook(functools.partial(set_momentum, norm.momentum or 0))
