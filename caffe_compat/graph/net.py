"""A Graph that can run: it has no faults, and it holds blobs and a source of randomness."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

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
from .module_keys import module_keys


class Net(Graph, nn.Module):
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
        nn.Module.__init__(self)
        Graph.__init__(self, **graph.parts())
        self.noise = self.sequence[0].context.noise
        self.layers = nn.ModuleDict(module_keys(self))
        self.data_layers = [layer for layer in self.sequence if isinstance(layer, ResumableSource)]
        self.training = any(layer.training and not layer.phase_is_fixed for layer in self.sequence)
        # If set, it sees each value that `run` makes, and fusion leaves every named blob in view.
        self.observer: Callable[[int, Tensor], None] | None = None
        # Where hooks keep what they saw of a pass. A replayed pass calls none, and restores this.
        self.seen: dict[Any, Any] = {}

    def initialize(self, unfilled: Collection[Layer] = ()) -> None:
        """Allocate and fill the blobs, drawing from the stream in Caffe's order."""
        for layer in self.sequence:
            layer.initialize(self.noise.stream, filled=layer not in unfilled)
        for learnable in self.learnables:
            blob = learnable.blob
            if isinstance(blob, nn.Parameter):
                blob.requires_grad_(self.force_backward or learnable.lr_mult != 0)
            for layer, index in learnable.users[1:]:
                layer.share_blob(index, blob)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Net":
        # Moving a module converts a buffer once for each layer that holds it, which unshares it.
        super()._apply(fn, recurse)
        for learnable in self.learnables:
            for layer, index in learnable.users[1:]:
                layer.share_blob(index, learnable.blob)
        return self

    def forward(self, *inputs: Tensor, **named: Tensor) -> Tensor | dict[str, Tensor]:
        """The net's only output, or its outputs by name.

        Give the tops of its Input layers in order or by name. Naming all the tops of a data layer
        stands in for that layer.
        """
        values = self.evaluate(self._given(inputs, named))
        outputs = {name: values[value] for name, value in self.outputs.items()}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def evaluate(self, given: Values) -> Values:
        """One whole forward pass on the plain path, skipping the layers whose tops are given."""
        graph = self.given(given)
        for layer in graph.sequence:
            layer.prepare()
        values = self.run(graph, given)
        self.check()
        return values

    def _given(self, inputs: Sequence[Tensor], named: dict[str, Tensor]) -> Values:
        sources = [{self.names[v]: v for v in n.tops} for n in self.nodes if not n.bottoms]
        by_name = dict(zip(self.inputs, inputs, strict=False)) | named
        wanted = self.inputs.copy()
        for tops in sources:
            if tops.keys() & by_name.keys():
                wanted |= tops
        if by_name.keys() != wanted.keys() or len(by_name) != len(inputs) + len(named):
            choices = "; ".join(", ".join(tops) for tops in sources)
            raise CaffeError(
                f"{self.origin}: give every top of its Input layers once, and by name all or none "
                f"of a data layer's. The tops are: {choices}"
            )
        return {value: by_name[name] for name, value in wanted.items()}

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
