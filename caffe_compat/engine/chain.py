"""The run of layers after a convolution that one pass over memory can do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..layers.arithmetic import Eltwise, Scale
from ..layers.base import Layer
from ..layers.neuron import Dropout
from ..layers.normalization import BatchNorm
from ..layers.pooling import Pooling
from .activations import Activation, activation_of


@dataclass
class Chain:
    """A bias, BatchNorm, Scale, a sum, an activation, max Pooling and Dropout; any may be absent.

    The first three amount to (x - centre) * gain + shift for each channel. The sum's other term is
    called the residual. A chain has a sum or pooling, never both.
    """

    bias: Tensor | None = None
    norm: BatchNorm | None = None
    scale: Scale | None = None
    sum: Eltwise | None = None
    pooling: Pooling | None = None
    dropout: Dropout | None = None
    activation: Activation | None = None
    activation_layer: Layer | None = None

    @classmethod
    def of(cls, product: Layer | None, layers: Sequence[Layer]) -> "Chain":
        """From the Convolution or InnerProduct whose bias it adds, and the layers after that."""
        parts: dict[type, Any] = {type(layer): layer for layer in layers}
        bias = [*product.storage, None][1] if product else None
        chain = cls(bias, *map(parts.get, (BatchNorm, Scale, Eltwise, Pooling, Dropout)))
        for layer in filter(activation_of, layers):
            chain.activation, chain.activation_layer = activation_of(layer), layer
        if chain.dropout and not chain.dropout.training:
            chain.dropout = None
        return chain

    @property
    def learned(self) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """The bias, and Scale's scale and shift."""
        gamma, beta, *_ = [*(self.scale.storage if self.scale else []), None, None]
        return self.bias, gamma, beta

    @property
    def batch_statistics(self) -> bool:
        return self.norm is not None and not self.norm.use_global_stats

    def check_residual(self, x: Tensor, residual: Tensor) -> None:
        if self.sum and x.shape != residual.shape:
            self.sum(x, residual)  # which raises its error

    def finish(self, y: Tensor, residual: Tensor | None, is_new: bool = True) -> Tensor:
        """The sum and the activation as torch operations, in place if `y` is new."""
        if residual is not None:
            self.check_residual(y, residual)
            y, is_new = y.add_(residual) if is_new else y + residual, True
        if not (self.activation and self.activation_layer):
            return y
        if self.activation.in_place and is_new:
            return self.activation.in_place(y)
        return self.activation_layer(y)

    def __bool__(self) -> bool:
        return any(part is not None for part in vars(self).values())
