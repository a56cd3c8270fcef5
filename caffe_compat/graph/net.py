"""A net as an ordinary nn.Module."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor, nn

from .. import layers as _registered  # noqa: F401
from ..errors import CaffeError, printable
from ..layers.base import Context, Layer, layer_type
from ..layers.data import ResumableSource
from ..layers.sources import Input
from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.schema import Message
from ..rng.noise import Noise
from ..rng.stream import RandomStream
from .definition_faults import layer_faults
from .executor import Call, execute
from .graph import Graph, Node, Values
from .parameters import Learnable, add_learnables
from .provenance import explained
from .wiring import MAX_FAULTS, MISSING, wire


class Net(Graph, nn.Module):
    """The layers that a definition has in one state. Their blobs exist after `initialize`."""

    # In `faults`, leaving out the layers that they affect, rather than raising.
    keeps_faults = False

    def __init__(
        self, definition: NetDefinition, state: Message, stream: RandomStream, index: int = 0
    ) -> None:
        """`index` tells apart the nets that share a stream."""
        nn.Module.__init__(self)
        self.name: str = definition.param.name
        self.origin = definition.origin
        self.force_backward: bool = definition.param.force_backward
        self.noise = Noise(stream, index)
        wiring, self.faults = wire(definition, state)
        self.wiring = wiring
        self.outputs, self.loss_weights = wiring.outputs, wiring.loss_weights
        self.inputs: dict[str, int] = {}
        self.shapes: list[Shape] = []  # of each value, as first set up
        self.unknown = {MISSING}  # values whose shapes a fault hides
        # If set, it sees each value that `run` makes, and fusion leaves every named blob in view.
        self.observer: Callable[[int, Tensor], None] | None = None
        # Where the observer keeps tensors. A replayed pass calls no observer, and restores this.
        self.seen: dict[Any, Tensor] = {}
        self.layers = nn.ModuleDict()
        self.nodes: list[Node] = []
        # In the order of a solverstate's history, which has frozen blobs and statistics too.
        self.learnables: list[Learnable] = []
        self._shared: dict[str, Learnable] = {}
        for index in range(len(wiring.layers)):
            self.shapes += self._shape_layer(index, state.phase)
        self.names = wiring.names
        self.__post_init__()
        if len(self.faults) >= MAX_FAULTS:
            self.faults.append(f"{self.origin}: more faults may follow these")
        if self.faults and not self.keeps_faults:
            raise CaffeError("\n".join(map(printable, self.faults)))
        self.data_layers = [layer for layer in self.sequence if isinstance(layer, ResumableSource)]
        self.training = any(layer.training and not layer.phase_is_fixed for layer in self.sequence)

    def _shape_layer(self, index: int, phase: int) -> list[Shape]:
        """Add a layer and return its tops' shapes. After a fault, go on as far as can be known."""
        wiring = self.wiring
        definition, bottoms, tops = wiring.layers[index], wiring.bottoms[index], wiring.tops[index]
        if self._is_worth_trying(definition) and self.unknown.isdisjoint(bottoms):
            try:
                return self._append(self._new_layer(index, phase), bottoms, tops)
            except CaffeError as fault:
                self.faults.append(explained(str(fault), wiring, self.shapes, index))
        in_place = len(bottoms) == 1 and definition.param.top == definition.param.bottom
        if in_place and bottoms[0] not in self.unknown:
            return [self.shapes[bottoms[0]]]
        self.unknown.update(tops)
        return [()] * len(tops)

    def _is_worth_trying(self, layer: LayerDefinition) -> bool:
        return not self.faults or (len(self.faults) < MAX_FAULTS and not any(layer_faults(layer)))

    def _new_layer(self, index: int, phase: int) -> Layer:
        definition = self.wiring.layers[index]
        phase_is_fixed = definition.param.HasField("phase")
        if not phase_is_fixed:
            definition.param.phase = phase
        layer = layer_type(definition)(definition, Context(self.noise, index))
        layer.phase_is_fixed = phase_is_fixed
        return layer

    def _append(self, layer: Layer, bottoms: tuple[int, ...], tops: tuple[int, ...]) -> list[Shape]:
        param, shapes = layer.param, [self.shapes[value] for value in bottoms]
        try:
            layer.setup(*shapes)
            top_shapes = layer.top_shapes(*shapes)
        except RuntimeError as refusal:  # torch's, of sizes that no check of ours foresaw
            described, reason = " and ".join(map(describe, shapes)), str(refusal).split("\n")[0]
            raise layer.error(f"it cannot take {described}: {reason}") from None
        for shape in top_shapes:
            layer.check_size(shape)
        if param.blobs:
            layer.check_blobs(param.blobs, "its definition")
        add_learnables(layer, self.learnables, self._shared)
        if isinstance(layer, Input):
            self.inputs |= zip(param.top, tops, strict=True)
        # Caffe's names may repeat, be empty, hold dots, or be those of ModuleDict's methods.
        key = layer.name.replace(".", "_") or param.type
        while hasattr(self.layers, key):
            key += f"_{len(self.nodes)}"
        self.layers[key] = layer
        stops = [i for i, on in enumerate(param.propagate_down) if not (on or self.force_backward)]
        self.nodes.append(Node(layer.definition, bottoms, tops, tuple(stops), (layer,), layer))
        return top_shapes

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
        sources = [{self.wiring.names[v]: v for v in n.tops} for n in self.nodes if not n.bottoms]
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
        after = observer and (lambda node: [observer(top, values[top]) for top in node.tops])
        return execute(graph, values, call=call, after=after)
