"""Live NumPy views of tensors that may be on a GPU, in another layout, or made anew by each pass.

A mirror copies only when it must: to the host when its array is asked for, and back when the tensor
is next needed, if the array was written to. An array that the program still holds is kept current.
"""

import math
import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..proto.binary import Shape


class Mirror:
    """A blob's data or diff. Its tensor stands for the start of its flat array."""

    def __init__(self, tensor: Tensor | None = None, fill: float = 0) -> None:
        self.tensor, self._fill = tensor, fill
        self.maker: int | None = None  # the value whose tensor a pass left here, until it is edited
        self.version = object()  # replaced at each change
        self.lent = False  # whether the array may have been written to
        self._deferred: Callable[[], Tensor] | None = None
        self.asked = False  # whether anything has read it, other than a whole forward pass
        self._capacity = 0 if tensor is None else tensor.numel()
        self._host: Tensor | None = None
        self._view: Tensor | None = None  # the start of `_host`, in the last shape that was needed
        # Views of an array keep it alive, so a dead reference means that the program holds none.
        self._array: Callable[[], np.ndarray | None] = _nothing

    def array(self) -> np.ndarray:
        self.resolve()
        if not self.lent:
            self._pull()
            self.lent = True
        if (array := self._array()) is None:
            array = self._memory().numpy()
            self._array = weakref.ref(array)
        return array

    def reserve(self, count: int) -> None:
        if count > self._capacity:
            self._capacity, self._host, self._view, self._array = count, None, None, _nothing
            self._start_afresh()

    def get(self, shape: Shape, device: torch.device) -> Tensor:
        self.resolve()
        self.settle()
        if self.tensor is None or self.tensor.numel() != math.prod(shape):
            self._pull()
            self.tensor = self._on_host(shape).clone()
        if self.tensor.device != device:
            self.tensor = self.tensor.to(device)
        return self.tensor if self.tensor.shape == shape else self.tensor.reshape(shape)

    def set(self, tensor: Tensor, maker: int | None = None) -> None:
        """Also call it after changing the tensor in place."""
        self.tensor, self.maker, self.version = tensor, maker, object()
        self._deferred, self.lent = None, self._array() is not None
        if self.lent:
            self._pull()

    def defer(self, work_out: Callable[[], Tensor], maker: int) -> None:
        """Like `set`, but the tensor is worked out only once something asks for it."""
        if self.asked:
            self.set(work_out(), maker)
        else:
            self.tensor, self.maker, self._deferred = None, maker, work_out

    def resolve(self) -> None:
        self.asked = True
        if self._deferred:
            self.tensor, self._deferred = self._deferred(), None

    def clear(self) -> None:
        self.tensor, self.maker, self.lent, self._deferred = None, None, False, None
        if self._host is not None:
            self._host.fill_(self._fill)
            self.lent = self._array() is not None

    def settle(self) -> None:
        """Give the tensor whatever has been written to the array."""
        if not self.lent:
            return
        held = self._array() is not None
        if self.tensor is not None:
            written = self._on_host(self.tensor.shape).to(self.tensor.device)
            # As integers, so that a NaN equals itself.
            if not torch.equal(written.view(torch.int32), self.tensor.float().view(torch.int32)):
                self._take(written)
                self.maker, self.version = None, object()
        self.lent = held

    def _take(self, written: Tensor) -> None:
        self.tensor = written.clone()  # a layer may have kept the old one for its backward pass

    def _start_afresh(self) -> None:
        self.clear()

    def _pull(self) -> None:
        if self.tensor is not None:
            self._on_host(self.tensor.shape).copy_(self.tensor)

    def _on_host(self, shape: Shape) -> Tensor:
        if self._view is None or self._view.shape != shape:
            self._view = self._memory()[: math.prod(shape)].view(shape)
        return self._view

    def _memory(self) -> Tensor:
        if self._host is None:
            self._host = torch.from_numpy(np.zeros(self._capacity, np.float32))
            if self._fill:
                self._host.fill_(self._fill)
        return self._host


class Resident(Mirror):
    """For a tensor that a layer or a solver holds too, and so is only ever changed in place."""

    tensor: Tensor

    def _take(self, written: Tensor) -> None:
        self.tensor.copy_(written)

    def _start_afresh(self) -> None:
        self.lent = True  # so that the new array's zeros reach the tensor


def _nothing() -> None:
    return None
