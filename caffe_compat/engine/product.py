"""A Convolution or InnerProduct less its bias, with its weight gradient off the critical path."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from .arena import Arena
from .cpu import onednn
from .engine import Engine

_CHANNELS_LAST = torch.channels_last
_MIN_CHANNEL_BYTES = 16  # with narrower pixels, such as RGB, cuDNN leaves the tensor cores unused


class Product:
    def __init__(
        self, layer: Convolution | InnerProduct, engine: Engine, arena: Arena | None
    ) -> None:
        self.layer, self.engine, self.arena = layer, engine, arena
        self.weight = layer.storage[0]
        # If so, other layers add to the weight's gradient, from the main stream.
        self.shared = arena is not None and arena.is_shared(self.weight)
        self.shadow = arena.shadow_of(self.weight) if arena else None
        self._matmul = onednn.matmul if engine.onednn else torch.matmul
        self.padded_channels = 0
        if isinstance(layer, Convolution) and layer.geometry.group == 1 and not layer.transposed:
            least = _MIN_CHANNEL_BYTES // engine.dtype.itemsize
            self.padded_channels = least if layer.channels < least else 0

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.layer, InnerProduct):
            x = self.layer.flatten(x)
        else:
            self.layer.check_bottom(x.shape)
        return _Product.apply(self.operand(x), self.weight, self)

    def operand(self, x: Tensor) -> Tensor:
        """A bottom or weight in the precision and layout that the product runs in."""
        if not self.padded_channels:
            return _dense(x.to(self.engine.dtype))
        shape = len(x), *x.shape[2:], self.padded_channels
        padded = x.new_zeros(shape, dtype=self.engine.dtype).movedim(-1, 1)
        padded[:, : x.shape[1]] = x
        return padded

    def forward(self, x: Tensor, weight: Tensor) -> Tensor:
        if isinstance(self.layer, InnerProduct):
            return self._matmul(x, weight if self.layer.transpose else weight.T)
        return torch.convolution(x, weight, None, *self.layer.geometry)

    def bottom_gradient(self, dy: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        if isinstance(self.layer, InnerProduct):
            return self._matmul(dy, weight.T if self.layer.transpose else weight)
        return _convolution_gradient(self.layer, dy, x, weight, wanted=0)

    def deliver_weight_gradient(self, dy: Tensor, x: Tensor, weight: Tensor) -> None:
        if isinstance(self.layer, InnerProduct):
            gradient = self._matmul(x.T, dy) if self.layer.transpose else self._matmul(dy.T, x)
        else:
            gradient = _convolution_gradient(self.layer, dy, x, weight, wanted=1)
        consumer = self.arena.consumer if self.arena and not self.shared else None
        (consumer or self._add)(self.weight, _dense(gradient[:, : self.weight.shape[1]]))

    def _add(self, blob: Tensor, gradient: Tensor) -> None:
        if self.engine.kernels:
            from .kernels.update import add_gradient

            add_gradient(blob, gradient)
        else:
            assert blob.grad is not None
            blob.grad.add_(gradient)


def leading_product(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Product | None:
    first = layers[0]
    return Product(first, engine, arena) if isinstance(first, Convolution | InnerProduct) else None


def _dense(x: Tensor) -> Tensor:
    """Laid out as the arena lays out a blob."""
    return x.contiguous(memory_format=_CHANNELS_LAST) if x.ndim == 4 else x.contiguous()


def _convolution_gradient(
    layer: Convolution, dy: Tensor, x: Tensor, weight: Tensor, wanted: int
) -> Tensor:
    mask = [i == wanted for i in range(3)]
    return torch.ops.aten.convolution_backward(dy, x, weight, None, *layer.geometry, mask)[wanted]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, product: Product) -> Tensor:
        weight = product.operand(weight if product.shadow is None else product.shadow)
        ctx.product = product
        ctx.save_for_backward(x, weight)
        return product.forward(x, weight)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, None, None]:
        product, (x, weight), dy = ctx.product, ctx.saved_tensors, _dense(dy)
        dx = product.bottom_gradient(dy, x, weight) if ctx.needs_input_grad[0] else None
        # This may update the weight, which dx reads, so it comes second.
        if ctx.needs_input_grad[1] and product.shared:
            product.deliver_weight_gradient(dy, x, weight)
        elif ctx.needs_input_grad[1]:
            product.engine.side.run(lambda: product.deliver_weight_gradient(dy, x, weight))
        return dx, None, None
