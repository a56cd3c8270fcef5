"""Timing a net: layer by layer on the plain path, and whole as the engine runs it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..graph.executor import execute
from ..graph.graph import Node, Values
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
        with runner.engine.current():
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
    engine, times = runner.engine, {node: LayerTime(node.layer.name) for node in runner.net.nodes}

    def timed(node: Node, given: list[Tensor]) -> list[Tensor]:
        bottoms, tops = [x.detach().requires_grad_(x.requires_grad) for x in given], list[Tensor]()

        def forward() -> None:
            node.layer.prepare()
            with engine.forward_context(runner.steady_shapes):
                tops.extend(as_tuple(node.layer(*bottoms)))

        times[node].forward += share * milliseconds(engine, forward)
        live = [top for top in tops if top.requires_grad]
        backward = partial(torch.autograd.backward, live, list(map(torch.ones_like, live)))
        times[node].backward += share * milliseconds(engine, backward)
        return tops

    for iteration in range(-1, iterations):
        share = (iteration >= 0) / iterations  # the first pass only warms up
        with engine.current():
            execute(runner.net, Values(), call=timed)
    return list(times.values())
