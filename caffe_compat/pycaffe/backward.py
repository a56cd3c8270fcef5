"""The backward pass of one layer, from the blobs as they are now.

In Caffe a layer's gradient depends on its weights, on some of its bottoms and tops, and on what it
kept from its forward pass. Here autograd records each layer on its own. Where there is no record,
or something that Caffe would read has changed since, the layer is recorded again.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..graph.graph import Node
from ..graph.net import Net
from ..graph.passes import ancestors, downstream
from ..layers.base import Layer, as_tuple
from ..layers.python import Python
from .memo import Memo, top_will_do
from .python_passes import PythonPasses
from .store import Store

# The bottoms that Caffe's backward reads afresh unless the layer is in place, besides those that
# `caffe_backward_reads` tells of.
_ALSO_READ = {
    "Scale": (0, 1),
    "PReLU": (0,),
    "Embed": (0,),
    "BatchReindex": (1,),
    "SoftmaxWithLoss": (1,),
    "SigmoidCrossEntropyLoss": (1,),
    "MultinomialLogisticLoss": (0, 1),
    "InfogainLoss": (1, 2),
    "ContrastiveLoss": (2,),
}
# Layers whose gradient autograd too computes from the top alone.
_FROM_TOP = ("Sigmoid", "TanH", "Softmax", "Exp")


class _Record(NamedTuple):
    bottoms: list[Tensor]
    blobs: list[Tensor]
    tops: tuple[Tensor, ...]
    versions: list[object]  # of its learned blobs


class Backward:
    def __init__(self, store: Store) -> None:
        self._store, net = store, store.net
        self.values, self.layers = _needs_backward(net)
        nodes = [node for node in net.nodes if node.layer in self.layers]
        # The values whose diffs a pass writes; and those that it only reads, such as losses'.
        self.written = self.values.intersection(v for node in nodes for v in node.bottoms)
        self.seeds = [top for node in nodes for top in node.tops if top not in self.written]
        self.python: dict[Layer, PythonPasses] = {
            node.layer: PythonPasses(store, node, node.layer, self.values)
            for node in nodes
            if isinstance(node.layer, Python)
        }
        self._memos: dict[Layer, Memo] = {}
        self._records: dict[Layer, _Record] = {}

    def remember(self, node: Node, memo: Memo | None) -> None:
        """Replace what is known of the last forward pass through a node."""
        for layer in node.layers:
            self._records.pop(layer, None)
            self._memos.pop(layer, None)
            if memo:
                self._memos[layer] = memo

    def forward(self, node: Node, bottoms: list[Tensor]) -> tuple[Tensor, ...]:
        """Run a layer, and keep what its backward pass will need."""
        if node.layer in self.python:
            return self.python[node.layer].forward(bottoms)
        if node.layer not in self.layers:
            with torch.no_grad():
                return as_tuple(node.operation(*bottoms))
        self.remember(node, Memo(node, bottoms))
        return self._record(node, bottoms).tops

    def run(self, node: Node) -> None:
        """Set the diffs of a layer's bottoms, and add to those of its blobs."""
        store = self._store
        store.fetch(node.layer)
        if node.layer in self.python:
            return self.python[node.layer].backward()
        record = self._current_record(node)
        pairs = zip(record.tops, node.tops, strict=True)
        diffs = {top: self.diff(value) for top, value in pairs if top.requires_grad}
        torch.autograd.backward(list(diffs), list(diffs.values()), retain_graph=True)
        for value, bottom in zip(node.bottoms, record.bottoms, strict=True):
            if bottom.grad is not None:
                store.blobs[value].gradient.set(bottom.grad, value)
            elif bottom.requires_grad:
                store.blobs[value].gradient.clear()
            bottom.grad = None
        for param, blob in zip(store.params[node.layer], record.blobs, strict=True):
            if blob.requires_grad and (gradient := blob.grad) is not None:
                param.weight.change_diff(lambda diff: diff.add_(gradient))
                blob.grad = None

    def diff(self, value: int) -> Tensor:
        blob, weight = self._store.blobs[value], self._store.net.loss_weights.get(value)
        diff = blob.diff_on(self._store.device)
        # The loss weight of an in-place layer has been replaced by its bottom's gradient.
        if weight and blob.gradient.maker is not None:
            return torch.full_like(diff, weight)
        return diff

    @torch.enable_grad()
    def _record(self, node: Node, given: list[Tensor]) -> _Record:
        layer = node.layer
        bottoms = [
            x.detach().requires_grad_(value in self.values)
            for x, value in zip(given, node.bottoms, strict=True)
        ]
        # Autograd would tie a blob itself to this stream, and so spoil a later capture.
        with layer.using(lambda blob: nn.Parameter(blob.detach(), blob.requires_grad)):
            blobs, tops = layer.storage, as_tuple(node.operation(*bottoms))
        # Views, since a Split's tops are one tensor, and each has a diff of its own.
        tops = tuple(top.view_as(top) for top in tops) if len(tops) > 1 else tops
        self._records[layer] = _Record(bottoms, blobs, tops, self._versions(layer))
        return self._records[layer]

    def _versions(self, layer: Layer) -> list[object]:
        params = zip(self._store.params[layer], layer.blob_specs, strict=True)
        return [x.weight.values.version for x, spec in params if spec.name in layer._parameters]

    def _current_record(self, node: Node) -> _Record:
        store, layer = self._store, node.layer
        memo = self._memos.get(layer) or Memo(node, [store[value] for value in node.bottoms])
        bottoms = [x.to(store.device) for x in memo.bottoms_of(layer)]
        for i, value in enumerate(node.bottoms):
            if _reads_bottom(layer, i) and not self._is_spoilt(value):
                bottoms[i] = store[value]
        from_top = node.type in _FROM_TOP and not store.is_overwritten(node.tops[0])
        tops = [store[node.tops[0]]] if from_top else []
        record = self._records.get(layer)
        if record and record.versions == self._versions(layer):
            pairs = zip([*record.bottoms, *record.tops], bottoms + tops, strict=False)
            if all((a.data_ptr(), a.shape) == (b.data_ptr(), b.shape) for a, b in pairs):
                self._check_shapes(node, record)
                return record
        with memo.repeating(layer):
            record = self._record(node, bottoms)
        self._check_shapes(node, record)
        for top in tops:
            record.tops[0].data.copy_(top)  # which autograd has saved
        return record

    def _is_spoilt(self, value: int) -> bool:
        """Whether in-place layers have overwritten a bottom, other than a ReLU and a Dropout."""
        store, blob = self._store, self._store.blobs[value]
        if not store.is_overwritten(value):
            return False
        later = range(value + 1, (blob.values.maker or 0) + 1)
        layers = [store.net.producers[v].layer for v in later if store.blobs[v] is blob]
        return len(layers) != 2 or not top_will_do(layers)

    def _check_shapes(self, node: Node, record: _Record) -> None:
        for value, x in zip(node.bottoms + node.tops, [*record.bottoms, *record.tops], strict=True):
            if x.shape != self._store.blobs[value].shape:
                cause = f'"{self._store.net.names[value]}" has been reshaped; run forward again'
                raise node.layer.error(cause)


def _reads_bottom(layer: Layer, index: int) -> bool:
    if layer.caffe_backward_reads in ("bottom", "both"):
        return True
    in_place = layer.param.top == layer.param.bottom[:1]
    return index in _ALSO_READ.get(layer.param.type, ()) and not in_place


def _labels(node: Node) -> tuple[int, ...]:
    """The bottoms of a loss to which Caffe forces no gradient."""
    if not node.layer.is_loss:
        return ()
    return node.bottoms[2 if node.type in ("EuclideanLoss", "ContrastiveLoss") else 1 :]


def _needs_backward(net: Net) -> tuple[set[int], set[Layer]]:
    """The values that get a gradient, and the layers that run backward: those under a loss."""
    if net.force_backward:
        layers = {node.layer for node in net.nodes if node.bottoms or node.layer.blob_specs}
        labels = {value for node in net.nodes for value in _labels(node)}
        return set(range(len(net.shapes))) - labels, layers
    learning = downstream(net, lambda x: any(b.requires_grad for b in x.layer.storage), net.blocked)
    under_loss = ancestors(net, net.loss_weights, net.blocked)
    values = {value for node in learning for value in node.tops} - net.blocked
    return values, {node.layer for node in learning if under_loss.intersection(node.tops)}
