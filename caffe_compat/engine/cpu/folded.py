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
from ..edits import count_edits
from .columns import Columns, top_shape
from .onednn import PackedConvolution, PackedLinear
from .recording import on_host

_LEAST_PACKED = 1 << 19  # multiply-adds; torch's BLAS is quicker to start than oneDNN

Step = Callable[[Tensor], Tensor]
WithResidual = Callable[[Tensor, Tensor | None], Tensor]


class Folded:
    """It folds again whenever its blobs may have changed, or its bottom has another shape."""

    def __init__(
        self, layer: Convolution | InnerProduct | None, chain: Chain, columns: bool
    ) -> None:
        self._layer, self._chain, self._columns = layer, chain, columns
        parts = layer, chain.norm, chain.scale
        self._blobs = [blob for part in parts if part for blob in part.storage]
        self._stamp: object = None
        self._function: WithResidual

    def __call__(self, x: Tensor, residual: Tensor | None) -> Tensor:
        stamp = x.shape, None if residual is None else residual.shape, count_edits(self._blobs)
        if stamp != self._stamp:
            self._function, self._stamp = self._fold(x, residual), stamp
        return self._function(x, residual)

    def _fold(self, x: Tensor, residual: Tensor | None) -> WithResidual:
        layer, chain = self._layer, self._chain
        gain, shift = gain_and_shift(filter(None, (chain.norm, chain.scale)), chain.bias)
        if layer is None:
            assert gain is not None
            return self._finished(_affine(gain, shift, x.ndim))
        weight = layer.storage[0].detach()
        if isinstance(layer, InnerProduct) and layer.transpose:
            weight = weight.T
        weight = weight if gain is None else weight * _leading(gain, weight.ndim)
        if isinstance(layer, InnerProduct):
            return self._finished(_linear(layer, weight, shift, len(x)))
        top = top_shape(layer, x.shape)
        if self._columns:
            return self._finished(lambda x: Columns.apply(x, weight, shift, layer.geometry))
        if not layer.is_ordinary(x):
            return self._finished(partial(layer.multiply, weight=row_major(weight), bias=shift))
        whole = PackedConvolution.holds(chain.activation, residual is not None) and (
            residual is None or (residual.shape, residual.dtype) == (top, x.dtype)
        )
        activation = chain.activation if whole else None
        packed = PackedConvolution(weight, shift, layer.geometry, x.shape, activation)
        convolve = partial(on_host, packed.convolve)
        # Detached, so that the top loses a ceiling that `finish` would make wrong.
        return convolve if whole else self._finished(lambda x: convolve(x, None).detach())

    def _finished(self, step: Step) -> WithResidual:
        finish = self._chain.finish
        return lambda x, residual: finish(step(x), residual)


def _affine(gain: Tensor, shift: Tensor | None, axes: int) -> Step:
    gain = _leading(gain, axes - 1)
    if shift is None:
        return gain.mul
    shift = _leading(shift, axes - 1)
    return lambda x: torch.addcmul(shift, x, gain)


def _linear(layer: InnerProduct, weight: Tensor, bias: Tensor | None, batch: int) -> Step:
    if batch * weight.numel() < _LEAST_PACKED:
        return lambda x: torch.nn.functional.linear(layer.flatten(x), weight, bias)
    packed = PackedLinear(weight, bias, batch)
    return lambda x: on_host(packed.multiply, layer.flatten(x))


def _leading(values: Tensor, axes: int) -> Tensor:
    return values.view(-1, *[1] * (axes - 1))
