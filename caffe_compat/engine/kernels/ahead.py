"""Compiling all of a net's kernels at once, where its first pass would meet them one by one."""

from contextlib import suppress

import torch

from ...graph.matching import Run
from ...layers.convolution import Convolution
from ...layers.inner_product import InnerProduct
from ...layers.loss import SoftmaxWithLoss
from ..engine import Engine
from .launches import compile_side_by_side, noting
from .run import after_product, kernel_run


class Ahead:
    """Finds the variants by a dry run, which launches nothing and so changes nothing in the net.

    It guesses that blobs are in the engine's precision and want gradients. A variant that it
    misses is compiled when it is launched.
    """

    def __init__(self, engine: Engine) -> None:
        self.runs: list[Run] = []
        self._engine, self._done = engine, set[bool]()

    def compile(self) -> None:
        """Once for passes with gradients, and once for those without."""
        if torch.is_grad_enabled() in self._done:
            return
        self._done.add(torch.is_grad_enabled())
        with suppress(Exception):  # each run's check meets the same fault, and reports it
            with noting() as launches:
                for run in self.runs:
                    self._dry_run(run)
            compile_side_by_side(launches)

    def _dry_run(self, run: Run) -> None:
        engine, first, backward = self._engine, run.start.layer, torch.is_grad_enabled()
        operation = kernel_run(run.layers, engine, None)
        values = list(run.merged(operation).bottoms)
        if isinstance(first, Convolution | InnerProduct):  # a library's work, so start at its top
            operation, values[0] = after_product(first, run.layers[1:]), run.start.tops[0]
        bottoms = [torch.zeros(run.graph.shapes[value], device=engine.device) for value in values]
        count = 1 if isinstance(first, SoftmaxWithLoss) else len(bottoms)  # the rest are labels
        learning = [x.to(engine.dtype).requires_grad_(backward) for x in bottoms[:count]]
        top = operation(*learning, *bottoms[count:])
        if learning and backward:
            torch.autograd.grad(top, learning, torch.zeros_like(top))
