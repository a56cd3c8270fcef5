"""pycaffe's Blob, and its lists. A Python layer is given these; a net's blobs derive from them."""

import math
from typing import Any, Protocol

import numpy as np

from ..errors import CaffeError
from ..proto.binary import Shape, describe
from .base import MAX_BLOB_SIZE


class Memory(Protocol):
    """The flat array behind a blob's data or diff."""

    def array(self) -> np.ndarray: ...

    def reserve(self, count: int) -> None:
        """As in Caffe, the values stay unless there is too little room."""


class _HostMemory:
    def __init__(self) -> None:
        self._array = np.zeros(0, np.float32)

    def array(self) -> np.ndarray:
        return self._array

    def reserve(self, count: int) -> None:
        if count > self._array.size:
            self._array = np.zeros(count, np.float32)


class Blob:
    """Two NumPy arrays of one shape: `data`, and its gradient `diff`."""

    def __init__(self, *shape: int) -> None:
        self._own = _HostMemory(), _HostMemory()
        self.reshape(*shape)

    def _memories(self) -> tuple[Memory, Memory]:
        return self._own

    @property
    def shape(self) -> Shape:
        return self._shape

    def reshape(self, *shape: Any) -> None:
        """The values stay, in their flat order, unless the blob grows larger than it has been."""
        sizes = tuple(map(int, shape))
        count = math.prod(sizes)
        if min(sizes, default=0) < 0 or count > MAX_BLOB_SIZE:
            raise CaffeError(f"a blob cannot have the shape {sizes}")
        for memory in self._memories():
            memory.reserve(count)
        self._shape: Shape = sizes

    def _view(self, index: int) -> np.ndarray:
        shape = self.shape
        return self._memories()[index].array()[: math.prod(shape)].reshape(shape)

    # Settable so that `blob.data += 1` works; as in Caffe, the array itself stays.
    data = property(lambda self: self._view(0), lambda self, new: np.copyto(self._view(0), new))
    diff = property(lambda self: self._view(1), lambda self, new: np.copyto(self._view(1), new))

    def _axis(self, index: int) -> int:
        return (*self.shape, 1, 1, 1, 1)[index]

    count = property(lambda self: math.prod(self.shape))
    num = property(lambda self: self._axis(0))
    channels = property(lambda self: self._axis(1))
    height = property(lambda self: self._axis(2))
    width = property(lambda self: self._axis(3))

    def __deepcopy__(self, memo: object) -> "Blob":
        return copy_blob(self, Blob())

    def __repr__(self) -> str:
        return f"<Blob {describe(self.shape)}>"


def copy_blob(source: Blob, target: Blob) -> Blob:
    target.reshape(*source.shape)
    target.data, target.diff = source.data, source.diff
    return target


class BlobVec(list[Blob]):
    """The blobs that a layer holds."""

    def add_blob(self, *shape: int) -> None:
        self.append(Blob(*shape))


class RawBlobVec(list[Blob]):
    """A Python layer's bottoms or tops."""


class BoolVec(list[bool]):
    pass
