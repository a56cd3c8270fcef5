"""The names of pycaffe's lists, which scripts test for. Each is a Python list."""

from typing import Any

from ..layers.blob import Blob, BlobVec, BoolVec, RawBlobVec  # noqa: F401


class LayerVec(list[Any]):
    pass


class NetVec(list[Any]):
    pass


class StringVec(list[str]):
    pass


class IntVec(list[int]):
    pass


class DtypeVec(list[float]):
    pass
