"""The whole step, with one thing changed at a time. The engine's check runs on each."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor

from caffe_compat.engine import product
from caffe_compat.engine.product import Product
from caffe_compat.layers.base import Layer
from caffe_compat.layers.convolution import Convolution

from .subject import Figures, Subject

_AS_IT_IS = "as it is, ms"


def tile_sizes(subject: Subject) -> Figures:
    """Each of the kernels' constants, halved and doubled. The quickest comes first."""
    from caffe_compat.engine.kernels import pooling, tiles

    names = "_TILE", "_SMALL_TILE", "_WIDTH", "_STAGES", "_WARPS_PER_PROCESSOR"
    figures, changed = {_AS_IT_IS: subject.step_time()}, {}
    for module, name in *((tiles, name) for name in names), (pooling, "_TILE"):
        for value in getattr(module, name) // 2, getattr(module, name) * 2:
            with patch.object(module, name, value):
                label = f"{module.__name__.rpartition('.')[2]}.{name} = {value}, ms"
                changed[label] = subject.step_time()
    return figures | dict(sorted(changed.items(), key=lambda item: item[1]))


def matrix_products(subject: Subject) -> Figures:
    figures = {_AS_IT_IS: subject.step_time()}
    with as_matrix_products():
        return figures | {"1 x 1 convolutions as matrix products, ms": subject.step_time()}


def is_matrix_product(layer: Layer) -> bool:
    if not isinstance(layer, Convolution):
        return False
    stride, pad, _, transposed, _, group = layer.geometry
    return {*layer.kernel, *stride, group} == {1} and not any(pad) and not transposed


def rows(x: Tensor) -> Tensor:
    """A channels-last blob as a matrix with a row for each pixel."""
    return x.movedim(1, -1).flatten(0, -2)


@contextmanager
def as_matrix_products() -> Iterator[None]:
    convolve, convolution_gradient = Product.forward, product._convolution_gradient

    def times(x: Tensor, matrix: Tensor) -> Tensor:
        return (x.movedim(1, -1) @ matrix).movedim(-1, 1)

    def forward(self: Product, x: Tensor, weight: Tensor) -> Tensor:
        if is_matrix_product(self.layer):
            return times(x, weight.flatten(1).T)
        return convolve(self, x, weight)

    def gradient(layer: Convolution, dy: Tensor, x: Tensor, weight: Tensor, wanted: int) -> Tensor:
        if not is_matrix_product(layer):
            return convolution_gradient(layer, dy, x, weight, wanted)
        return (rows(dy).T @ rows(x)).view(weight.shape) if wanted else times(dy, weight.flatten(1))

    with (
        patch.object(Product, "forward", forward),
        patch.object(product, "_convolution_gradient", gradient),
    ):
        yield


def cudnn_plans(subject: Subject) -> Figures:
    """How many plans cuDNN times for a convolution. A process keeps its first choice."""
    subject.solver().step(1)  # so that each finds the kernels compiled
    steps, starts = {}, {}
    for label, limit in ("torch's 10 plans", 10), ("every plan", 0), ("one plan", 1):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            step, start = pool.apply(_with_plans, (subject, limit))
        steps[f"{label}, ms"], starts[f"first step with {label}, s"] = step, start
    return steps | starts


def _with_plans(subject: Subject, limit: int) -> tuple[float, float]:
    torch.backends.cudnn.benchmark_limit = limit
    solver = subject.solver()
    started = time.perf_counter()
    solver.step(1)
    first = time.perf_counter() - started
    return subject.time(solver.engine, solver.iterate), first
