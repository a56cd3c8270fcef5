"""pycaffe's Blob, for what flows between layers and for what they learn."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..engine.edits import edits_of
from ..errors import CaffeError
from ..layers.base import Layer
from ..layers.python import Sized
from .mirror import Mirror


class Blob(Sized):
    def mirrors(self) -> tuple[Mirror, Mirror]:
        raise NotImplementedError

    def _view(self, index: int) -> np.ndarray:
        shape = self.shape  # first, since it may bring a pending reshape about
        return self.mirrors()[index].array().reshape(shape)

    # Settable so that `blob.data += 1` works; as in Caffe, the array itself stays.
    data = property(lambda self: self._view(0), lambda self, new: np.copyto(self._view(0), new))
    diff = property(lambda self: self._view(1), lambda self, new: np.copyto(self._view(1), new))


class Activation(Blob):
    """A named blob. In-place layers replace its `value`, and in backward its `gradient`."""

    def __init__(
        self, shape: tuple[int, ...], loss_weight: float, before_use: Callable[[], None]
    ) -> None:
        self.size, self.loss_weight, self._before_use = shape, loss_weight, before_use
        self.value: Tensor | None = None
        self.gradient: Tensor | None = None
        self.source: Callable[[Tensor], None] | None = None  # told of changes, if a layer holds it
        self._mirrors = (
            Mirror(self.get_value, self._put_value),
            Mirror(self.get_gradient, self._put_gradient),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        self._before_use()
        return self.size

    def mirrors(self) -> tuple[Mirror, Mirror]:
        return self._mirrors

    def reshape(self, *shape: Any) -> None:
        """Values are kept if their number is."""
        if (size := tuple(map(int, shape))) == self.size:
            return
        if min(size, default=0) < 0:
            raise CaffeError(f"a blob cannot have the shape {size}")
        for mirror in self._mirrors:
            mirror.settle()
        kept = self.value is not None and math.prod(size) == math.prod(self.size)
        self.value = self.get_value().reshape(size) if kept else None
        self.size, self.gradient = size, None
        if self.source:
            self.source(self.get_value())

    def set_value(self, value: Tensor) -> None:
        self.value, self.size = value.detach(), tuple(value.shape)

    def get_value(self) -> Tensor:
        return torch.zeros(self.size) if self.value is None else self.value

    def get_gradient(self) -> Tensor:
        if self.gradient is None or self.gradient.shape != self.size:
            return torch.full(self.size, float(self.loss_weight))
        return self.gradient

    def _put_value(self, host: Tensor) -> None:
        self.value = host.clone()
        if self.source:
            self.source(host)

    def _put_gradient(self, host: Tensor) -> None:
        self.gradient = host.clone()


class Param(Blob):
    """One of a layer's blobs. Layers and nets that share it share its arrays."""

    def __init__(self, layer: Layer, index: int) -> None:
        self._layer, self._index = layer, index

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layer.blob_specs[self._index].shape

    def mirrors(self) -> tuple[Mirror, Mirror]:
        tensor = self._layer.storage[self._index]
        if "mirrors" not in vars(tensor):
            vars(tensor)["mirrors"] = _tensor_mirrors(tensor)
        return tuple(vars(tensor)["mirrors"])

    def reshape(self, *shape: int) -> None:
        if shape != self.shape:
            raise self._layer.error("its blobs cannot be reshaped; edit the prototxt instead")


def _tensor_mirrors(tensor: Tensor) -> tuple[Mirror, Mirror]:
    def gradient() -> Tensor:
        if tensor.grad is None:
            tensor.grad = torch.zeros_like(tensor)
        return tensor.grad

    def put(host: Tensor) -> None:
        if tensor.is_cpu and not torch.equal(tensor, host):
            edits_of(tensor).count += 1
        # Through `.data`, so that autograd does not take a recorded forward pass for spoilt.
        tensor.data.copy_(host)

    return Mirror(lambda: tensor, put), Mirror(gradient, lambda host: gradient().copy_(host))
