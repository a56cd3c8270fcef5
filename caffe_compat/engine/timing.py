"""Timing a net: layer by layer on the plain path, and whole as the engine runs it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..graph.net import Values
from ..layers.base import as_tuple
from .engine import Engine
from .runner import Runner

WARM_UP = 4  # enough calls for any graph to have been captured


def milliseconds(engine: Engine, work: Callable[[], object], repeats: int = 1) -> float:
    """The mean time of a call, waiting for the device only before the first and after the last."""
    engine.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    engine.synchronize()
    return (time.perf_counter() - start) * 1e3 / repeats


def forward_backward(runner: Runner) -> Callable[[], None]:
    """A pass each way. As in Caffe, a net without a loss has no backward pass to make."""
    both = runner.replayed(lambda: runner.backward(runner.forward().loss))

    def run() -> None:
        runner.prepare()
        both(runner.steady_shapes)

    return run


@dataclass
class LayerTime:
    name: str
    forward: float = 0
    backward: float = 0


def time_layers(runner: Runner, iterations: int) -> list[LayerTime]:
    """Mean milliseconds for each layer, run alone."""
    times = [LayerTime(layer.name) for layer in runner.net.sequence]
    for iteration in range(-1, iterations):
        values: Values = {}
        for i, total in enumerate(times):
            forward, backward = _time_layer(runner, i, values)
            if iteration >= 0:
                total.forward += forward / iterations
                total.backward += backward / iterations
    return times


def _time_layer(runner: Runner, index: int, values: Values) -> tuple[float, float]:
    engine, layer, node = runner.engine, runner.net.sequence[index], runner.net.nodes[index]
    given = [values.pop(value) for value in node.bottoms]
    bottoms = [x.detach().requires_grad_(x.requires_grad) for x in given]

    def forward() -> None:
        layer.prepare()
        with engine.forward_context(runner.steady_shapes):
            values.update(zip(node.tops, as_tuple(layer(*bottoms)), strict=True))

    forward_time = milliseconds(engine, forward)
    tops = [values[value] for value in node.tops if values[value].requires_grad]
    diffs = [torch.ones_like(top) for top in tops]
    return forward_time, milliseconds(engine, lambda: torch.autograd.backward(tops, diffs))
