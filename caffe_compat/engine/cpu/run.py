"""The operations that do a run of layers on the CPU."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...graph.graph import Operation
from ...layers.base import Layer, as_tuple
from ...layers.convolution import Convolution
from ...layers.inner_product import InnerProduct
from ...layers.normalization import LRN
from ..arena import Arena
from ..chain import Chain
from ..engine import Engine
from ..product import Product, leading_product
from .chain import run_chain
from .columns import convolve_columns
from .folded import Folded
from .lrn import normalize


def cpu_run(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    if isinstance(layers[0], LRN):
        return partial(normalize, layers[0])
    return CpuRun(leading_product(layers, engine, arena), layers, engine.onednn)


def small_run(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    """For a run whose convolution `suits_columns`."""
    return CpuRun(leading_product(layers, engine, arena), layers, engine.onednn, columns=True)


class CpuRun:
    """A Convolution or InnerProduct and the chain after it. Either may be absent."""

    def __init__(
        self, product: Product | None, layers: Sequence[Layer], onednn: bool, columns: bool = False
    ) -> None:
        layer = product.layer if product else None
        self._layer, self._columns = layer, columns
        self._chain = chain = Chain.of(layer, layers)
        # torch's own convolution is oneDNN's already.
        self._product = product if onednn and isinstance(layer, InnerProduct) else None
        self._needs_chain = bool(chain.norm or chain.scale or chain.dropout)
        fixed = not (chain.batch_statistics or chain.dropout)
        transposed = isinstance(layer, Convolution) and layer.transposed
        folds = onednn and fixed and not transposed and (product or self._needs_chain)
        self._folded = Folded(layer, chain, columns) if folds else None

    def __call__(self, bottom: Tensor, residual: Tensor | None = None) -> Tensor:
        if self._folded and not torch.is_grad_enabled():
            return self._folded(bottom, residual)
        y = self._multiply(bottom)
        if self._needs_chain:
            return run_chain(self._chain, y, residual)
        return self._chain.finish(y, residual, is_new=y is not bottom)

    def _multiply(self, x: Tensor) -> Tensor:
        if self._product:
            y, bias = self._product(x), self._chain.bias
            return y if bias is None else y.add_(bias)
        if self._columns and isinstance(self._layer, Convolution):
            return convolve_columns(self._layer, x)
        return as_tuple(self._layer(x))[0] if self._layer else x
