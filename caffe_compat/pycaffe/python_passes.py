"""A Python layer's passes on their own. Its code has copies of the blobs, kept in step here."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress

import torch
from torch import Tensor

from ..graph.graph import Node
from ..layers.blob import BoolVec, copy_blob
from ..layers.python import Python
from .store import Store


class PythonPasses:
    def __init__(self, store: Store, node: Node, layer: Python, wanted: set[int]) -> None:
        """`wanted` has the values that get a gradient."""
        self._store, self._node, self._layer = store, node, layer
        self._propagate_down = [value in wanted for value in node.bottoms]
        self._bottoms = list(zip((store.blobs[v] for v in node.bottoms), layer.inputs, strict=True))
        self._params = list(zip(store.params[layer], layer.code.blobs, strict=True))
        self._versions: list[object] = []  # of the bottoms, as `forward` was given them

    def take_edits(self) -> None:
        """Before fused passes: the diffs that the program has written, as by clearing them."""
        for blob, own in compress(self._bottoms, self._propagate_down):
            blob.gradient.settle()
            if blob.gradient.maker is None and own.shape == blob.shape:
                own.diff = blob.diff

    @torch.no_grad()
    def forward(self, bottoms: list[Tensor]) -> tuple[Tensor, ...]:
        self._versions = [blob.values.version for blob, _ in self._bottoms]
        with self._sharing_diffs():
            return self._layer.forward(*bottoms)

    def backward(self) -> None:
        store, layer = self._store, self._layer
        for blob, own in self._bottoms:
            blob.values.settle()
            if blob.values.version not in self._versions:  # or what its code wrote there stays
                copy_blob(blob, own)
        for param, own in self._params:
            copy_blob(param, own)
        for value, own in zip(self._node.tops, layer.results, strict=True):
            if not store.is_overwritten(value):
                copy_blob(store.blobs[value], own)
            own.diff = store.blobs[value].diff
        with self._sharing_diffs():
            layer.code.backward(layer.results, BoolVec(self._propagate_down), layer.inputs)
        for param, own in self._params:
            param.data = own.data

    @contextmanager
    def _sharing_diffs(self) -> Iterator[None]:
        for blob, own in *self._bottoms, *self._params:
            own.reshape(*blob.shape)
            own.diff = blob.diff
        yield
        for blob, own in *self._bottoms, *self._params:
            blob.reshape(*own.shape)
            blob.diff = own.diff
