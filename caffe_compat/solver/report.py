"""A net's outputs as Caffe logs them, and their means over a test."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch

from ..engine.runner import Pass
from ..glog import routine_log
from ..graph.net import Net
from ..layers.accuracy import Accuracy


def output_lines(net: Net, result: Pass, weighted: bool = True) -> Iterator[str]:
    """`name = value` for each element of each output, with its share of the loss if it has one."""
    for name, output in result.outputs.items():
        weight = net.loss_weights.get(net.outputs[name]) if weighted else None
        for value in output.flatten().tolist():
            share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            yield f"{name} = {value:g}{share}"


class Display:
    """The lines of every `interval` iterations, with the speed since the last."""

    def __init__(self, net: Net, interval: int, iteration: int) -> None:
        self._net, self._interval = net, interval
        self._last = iteration, time.perf_counter()

    def show(self, iteration: int, loss: float, result: Pass) -> None:
        (last, then), now = self._last, time.perf_counter()
        self._last, lapse = (iteration, now), now - then
        speed = f"{(iteration - last) / lapse:g} iter/s, {lapse:g}s/{self._interval} iters"
        routine_log.info(f"Iteration {iteration} ({speed}), loss = {loss:g}")
        for k, line in enumerate(output_lines(self._net, result)):
            routine_log.info(f"    Train net output #{k}: {line}")


def report_clipping(norms: list[float], limit: float) -> None:
    for norm in norms:
        if 0 <= limit < norm < math.inf:
            routine_log.info(
                f"Gradient clipping: scaling down gradients (L2 norm {norm:g} > {limit:g}) "
                f"by scale factor {limit / norm:g}"
            )


class Score(NamedTuple):
    """The one figure that sums up a test."""

    value: float
    is_accuracy: bool  # otherwise the loss

    @property
    def merit(self) -> float:
        return self.value if self.is_accuracy else -self.value


class Summary(Protocol):
    """Sums up the passes of one test."""

    def add(self, result: Pass) -> None:
        """The next pass may overwrite this one's tensors."""

    def mean(self) -> Pass:
        """The mean loss, and the figures that stand for the whole test."""

    def lines(self, mean: Pass) -> Iterator[str]:
        """Each is logged after `Test net output #k:`."""

    def score(self, mean: Pass) -> Score | None: ...


class MeanScore:
    """Summed on the device, so that a test waits for it only once."""

    def __init__(self, net: Net) -> None:
        self._net, self._count = net, 0
        self._totals: list[torch.Tensor] = []

    def add(self, result: Pass) -> None:
        scores = [result.loss, *result.outputs.values()]
        self._totals = self._totals or [torch.zeros_like(s, dtype=torch.float32) for s in scores]
        for total, score in zip(self._totals, scores, strict=True):
            if total.shape != score.shape:
                raise self._net.origin.error(
                    "an output's shape varies, so it has no mean to report"
                )
            total.add_(score)
        self._count += 1

    def mean(self) -> Pass:
        self._net.check()
        loss, *outputs = [t / self._count for t in self._totals] or [torch.tensor(torch.nan)]
        return Pass(loss, dict(zip(self._net.outputs, outputs, strict=False)))

    def lines(self, mean: Pass) -> Iterator[str]:
        return output_lines(self._net, mean)

    def score(self, mean: Pass) -> Score | None:
        """The last accuracy of the smallest top_k, since side heads come first, or the loss."""
        accuracies = [
            layer
            for layer in reversed(self._net.sequence)
            if isinstance(layer, Accuracy) and layer.param.top[0] in mean.outputs
        ]
        if accuracies:
            layer = min(accuracies, key=lambda each: each.param.accuracy_param.top_k)
            return Score(mean.outputs[layer.param.top[0]].item(), is_accuracy=True)
        return Score(mean.loss.item(), is_accuracy=False) if self._net.loss_weights else None
