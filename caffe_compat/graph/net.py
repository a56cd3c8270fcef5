"""A Graph that can run: it has no faults, and it holds blobs and a source of randomness."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from .. import layers as _registered  # noqa: F401
from ..errors import CaffeError
from ..layers.base import Layer
from ..layers.data import ResumableSource
from ..proto.definitions import NetDefinition
from ..proto.schema import NetState
from ..rng.noise import Noise
from ..rng.stream import RandomStream
from .build import Builder
from .executor import Call, execute
from .graph import Graph, Node, Values


class Net(Graph):
    """The layers that a definition has in one state. Their blobs exist after `initialize`."""

    def __init__(
        self, definition: NetDefinition, state: NetState, stream: RandomStream, index: int = 0
    ) -> None:
        """`index` tells apart the nets that share a stream."""
        self._adopt(Builder(definition, state, Noise(stream, index)).build())

    @classmethod
    def of(cls, graph: Graph) -> "Net":
        """With the very layers of a Graph, such as an Outline or the result of a pass."""
        net = cls.__new__(cls)
        net._adopt(graph)
        return net

    def _adopt(self, graph: Graph) -> None:
        if graph.faults:
            raise CaffeError(*graph.faults)
        super().__init__(**graph.parts())
        self.noise = self.sequence[0].context.noise
        self.data_layers = [layer for layer in self.sequence if isinstance(layer, ResumableSource)]
        # If set, `run` calls it with each value, so fusion must then hide no named blob.
        self.observer: Callable[[int, Tensor], None] | None = None
        # Hooks store a pass's tensors here. A CUDA graph's replay calls no hook, so it refills it.
        self.seen: dict[Any, Any] = {}

    def initialize(self, unfilled: Collection[Layer] = ()) -> None:
        """Allocate and fill the blobs, drawing from the stream in Caffe's order."""
        for layer in self.sequence:
            layer.initialize(self.noise.stream, filled=layer not in unfilled)
        for learnable in self.learnables:
            blob = learnable.blob
            if isinstance(blob, nn.Parameter):
                blob.requires_grad_(self.force_backward or learnable.lr_mult != 0)
        self._share_blobs()

    def move_to(self, device: torch.device) -> None:
        for module in self.noise, *self.sequence:
            module.to(device)
        self._share_blobs()  # each layer has made its own copy of a shared buffer

    def _share_blobs(self) -> None:
        for learnable in self.learnables:
            for layer, index in learnable.users[1:]:
                layer.share_blob(index, learnable.blob)

    def evaluate(self, given: Values) -> Values:
        """One whole forward pass on the plain path, skipping the layers whose tops are given."""
        graph = self.given(given)
        for layer in graph.sequence:
            layer.prepare()
        values = self.run(graph, given)
        self.check()
        return values

    def run(self, graph: Graph, given: Values | None = None, call: Call | None = None) -> Values:
        """One pass through a Graph made from this net. Returns the outputs and losses."""
        self.noise.tick()
        values, observer = dict(given or {}), self.observer
        if not observer:
            return execute(graph, values, call=call)

        def show(node: Node) -> None:
            for top in node.tops:
                observer(top, values[top])

        return execute(graph, values, call=call, after=show)
