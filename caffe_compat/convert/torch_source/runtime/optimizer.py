"""Caffe's updates, of the weights and of BatchNorm's statistics."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class CaffeOptimizer(torch.optim.Optimizer):
    """Applies one of Caffe's rules, which part from torch.optim's as soon as the rate changes.

    `rule(g, h, v, rate, momentum, decay, delta)` gives the step and the new history, h and v.
    """

    def __init__(
        self,
        params: Iterable[Any],
        rule: Callable[..., tuple[Tensor, Tensor, Tensor]],
        momentum: float = 0,
        decay: float = 0,
        delta: float = 1e-8,
        weight_decay: float = 0,
        l1: bool = False,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(params, {"lr": 0, "lr_mult": 1, "decay_mult": 1})
        self.rule, self.momentum, self.decay, self.delta = rule, momentum, decay, delta
        self.weight_decay, self.l1, self.bias_correction = weight_decay, l1, bias_correction

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            count = group["steps"] = group.get("steps", 0) + 1
            rate, penalty = group["lr"] * group["lr_mult"], self.weight_decay * group["decay_mult"]
            if self.bias_correction:
                rate *= math.sqrt(1 - self.decay**count) / (1 - self.momentum**count)
            for w in group["params"]:
                g = penalty * (w.sign() if self.l1 else w)  # even where no loss reaches
                g = g if w.grad is None else g + w.grad
                h, v = self.state[w].get("history") or w.new_zeros(2)
                step, *history = self.rule(g, h, v, rate, self.momentum, self.decay, self.delta)
                self.state[w]["history"] = history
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
