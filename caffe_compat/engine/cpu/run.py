"""The operations that do a run of layers on the CPU."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.base import Layer, as_tuple
from ...layers.convolution import Convolution
from ...layers.inner_product import InnerProduct
from ...layers.normalization import LRN
from ..arena import Arena
from ..chain import Chain
from ..engine import Engine
from ..product import Product, leading_product
from ..proof import Operation
from .chain import run_chain
from .folded import Folded
from .lrn import normalize


def cpu_run(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    if isinstance(layers[0], LRN):
        return partial(normalize, layers[0])
    product = leading_product(layers, engine, arena)
    return CpuRun(product, Chain.of(product.layer if product else None, layers), engine.onednn)


class CpuRun:
    """A Convolution or InnerProduct and the chain after it. Either may be absent."""

    def __init__(self, product: Product | None, chain: Chain, onednn: bool) -> None:
        layer = product.layer if product else None
        self._layer, self._chain = layer, chain
        # torch's own convolution is oneDNN's already.
        self._product = product if onednn and isinstance(layer, InnerProduct) else None
        self._has_kernel = bool(chain.norm or chain.scale or chain.dropout)
        fixed = not (chain.batch_statistics or chain.dropout)
        transposed = isinstance(layer, Convolution) and layer.transposed
        folds = onednn and fixed and not transposed and (product or self._has_kernel)
        self._folded = Folded(layer, chain) if folds else None

    def __call__(self, bottom: Tensor, residual: Tensor | None = None) -> Tensor:
        chain = self._chain
        if self._folded and not torch.is_grad_enabled():
            y = self._folded(bottom)
        else:
            y = self._multiply(bottom)
            if self._has_kernel:
                return run_chain(chain, y, residual)
        if residual is not None:
            chain.check_residual(y, residual)
            y = y + residual if y is bottom else y.add_(residual)
        if not chain.relu:
            return y
        # In place, which backward allows only if the top's sign is the bottom's.
        slope, fresh = chain.relu.slope, y is not bottom
        return F.leaky_relu(y, slope, fresh and slope > 0) if slope else F.relu(y, fresh)

    def _multiply(self, x: Tensor) -> Tensor:
        if self._product:
            y, bias = self._product(x), self._chain.bias
            return y if bias is None else y.add_(bias)
        return as_tuple(self._layer(x))[0] if self._layer else x
