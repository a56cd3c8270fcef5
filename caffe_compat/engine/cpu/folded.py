"""A product with its bias, BatchNorm and Scale folded in, for passes that need no gradient."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...graph.affine import gain_and_shift
from ...layers.convolution import Convolution
from ...layers.inner_product import InnerProduct
from ...ops.tensors import row_major
from ..chain import Chain
from ..edits import edits_of
from . import onednn


class Folded:
    """It folds again whenever its blobs may have changed, or its bottom has another shape."""

    def __init__(self, layer: Convolution | InnerProduct | None, chain: Chain) -> None:
        self._layer, self._chain = layer, chain
        parts = layer, chain.norm, chain.scale
        self._blobs = [blob for part in parts if part for blob in part.storage]
        self._stamp: list[object] = []
        self._function: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        stamp = [x.shape, *(blob._version + edits_of(blob).count for blob in self._blobs)]
        if stamp != self._stamp:
            self._function, self._stamp = self._fold(x), stamp
        return self._function(x)

    def _fold(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        layer, chain = self._layer, self._chain
        gain, shift = gain_and_shift(filter(None, (chain.norm, chain.scale)), chain.bias)
        if layer is None:
            assert gain is not None
            gain = _leading(gain, x.ndim - 1)
            if shift is None:
                return gain.mul
            shift = _leading(shift, x.ndim - 1)
            return lambda x: torch.addcmul(shift, x, gain)
        weight = layer.storage[0].detach()
        if isinstance(layer, Convolution):
            layer.check_bottom(x.shape)
        elif layer.transpose:
            weight = weight.T
        weight = weight if gain is None else weight * _leading(gain, weight.ndim)
        if isinstance(layer, Convolution) and not layer.is_ordinary(x):
            return partial(layer.multiply, weight=row_major(weight), bias=shift)
        return onednn.packed(layer, weight, shift, x)


def _leading(values: Tensor, axes: int) -> Tensor:
    return values.view(-1, *[1] * (axes - 1))
