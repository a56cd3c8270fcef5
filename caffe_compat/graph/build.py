"""Setting up a wired Graph's layers, which gives its values their shapes, and gathering faults."""

from dataclasses import replace

from ..errors import CaffeError, Diagnostic
from ..layers.base import Context, Layer, layer_type
from ..layers.custom import Custom
from ..layers.python import Python
from ..layers.sources import Input
from ..proto.binary import Shape, describe
from ..proto.definitions import NetDefinition
from ..proto.schema import NetState
from ..rng.noise import Noise
from .definition_faults import cited, layer_faults
from .graph import Graph, Node
from .options import with_stray_blocks
from .parameters import Learnable, add_learnables
from .wiring import MAX_FAULTS, wire

_MOST_CITED = 4


class Builder:
    """After a fault it goes on as far as shapes can be known. Nothing is allocated."""

    def __init__(self, definition: NetDefinition, state: NetState, noise: Noise) -> None:
        self.graph, self.phase, self.noise = wire(definition, state), state.phase, noise
        self.faults, self.shapes = self.graph.faults, self.graph.shapes
        self.unknown = self.graph.unknown
        self._shared: dict[str, Learnable] = {}

    def build(self) -> Graph:
        nodes = [self.add(index, node) for index, node in enumerate(self.graph.nodes)]
        if len(self.faults) >= MAX_FAULTS:
            self.faults.append(self.graph.origin.describe("more faults may follow these"))
        faults = [fault.escaped() for fault in self.faults]
        return self.graph.changed(nodes, faults=faults)

    def add(self, index: int, node: Node) -> Node:
        """The node with its layer, or as it was if that cannot be set up."""
        if self.is_worth_trying(node) and self.unknown.isdisjoint(node.bottoms):
            try:
                layer = self.set_up(self.new_layer(index), node)
                return replace(node, layers=(layer,), operation=layer)
            except CaffeError as error:
                self.faults += (self._explained(fault, index) for fault in error.faults)
        param = node.definition.param
        in_place = len(node.bottoms) == 1 and param.top == param.bottom
        if in_place and node.bottoms[0] not in self.unknown:
            self.shapes[node.tops[0]] = self.shapes[node.bottoms[0]]
        else:
            self.unknown.update(node.tops)
        return node

    def is_worth_trying(self, node: Node) -> bool:
        if not self.faults:
            return True
        return len(self.faults) < MAX_FAULTS and not any(layer_faults(node.definition))

    def new_layer(self, index: int) -> Layer:
        definition = self.graph.nodes[index].definition
        phase_is_fixed = definition.param.HasField("phase")
        if not phase_is_fixed:
            definition.param.phase = self.phase
        layer = layer_type(definition)(definition, Context(self.noise, index))
        layer.phase_is_fixed = phase_is_fixed
        return layer

    def set_up(self, layer: Layer, node: Node) -> Layer:
        shapes = _top_shapes(layer, [self.shapes[value] for value in node.bottoms])
        for shape in shapes:
            layer.check_size(shape)
        if layer.param.blobs:
            layer.check_blobs(layer.param.blobs, "its definition")
        add_learnables(layer, self.graph.learnables, self._shared)
        for value, shape in zip(node.tops, shapes, strict=True):
            self.shapes[value] = shape
        if isinstance(layer, Input):
            self.graph.inputs |= zip(layer.param.top, node.tops, strict=True)
        return layer

    def refusal(self, index: int, shapes: list[Shape]) -> Diagnostic | None:
        """What a fresh layer would say to bottoms of these shapes."""
        try:
            _top_shapes(self.new_layer(index), shapes)
        except CaffeError as error:
            return error.faults[0]
        return None

    def _explained(self, fault: Diagnostic, index: int) -> Diagnostic:
        """With its likely causes: options in the wrong block, and where its bottoms came from."""
        node = self.graph.nodes[index]
        fault = with_stray_blocks(fault, node.definition)
        if not self._is_about_bottoms(index):
            return fault
        first_of_shape = {self.shapes[value]: value for value in reversed(node.bottoms)}
        shown = sorted(first_of_shape.values(), key=node.bottoms.index)[:_MOST_CITED]
        return fault.hinting(*(f". {self._source(value)}" for value in shown))

    def _is_about_bottoms(self, index: int) -> bool:
        """Whether the layer refuses its bottoms, and answers otherwise to larger ones."""
        node = self.graph.nodes[index]
        if not node.bottoms or issubclass(layer_type(node.definition), Python | Custom):
            return False  # a user's code is not run again
        shapes = [self.shapes[value] for value in node.bottoms]
        larger = [tuple(2 * size for size in shape or (1,)) for shape in shapes]
        return self.refusal(index, shapes) not in (None, self.refusal(index, larger))

    def _source(self, value: int) -> str:
        """The last layer to have changed this value's shape, rather than passed it on."""
        graph, shape, name = self.graph, self.shapes[value], None
        while True:
            node = graph.producers[value]
            param, given = node.definition.param, [self.shapes[v] for v in node.bottoms]
            if node.type != "Split":
                name = name or graph.names[value]
                if param.top != param.bottom or given[0] != shape:
                    break
            value = node.bottoms[0]
        before = f", which was given {describe(given[0])}" if len(given) == 1 else ""
        return f'"{name}" is {describe(shape)}, from layer {cited(node.definition)}{before}'


def _top_shapes(layer: Layer, shapes: list[Shape]) -> list[Shape]:
    try:
        layer.setup(*shapes)
        return layer.top_shapes(*shapes)
    except RuntimeError as refusal:  # torch's, of sizes that no check of ours foresaw
        if isinstance(layer, Python | Custom):
            raise  # the user's own, whose traceback they need
        described, reason = " and ".join(map(describe, shapes)), str(refusal).partition("\n")[0]
        raise layer.error(f"it cannot take {described}: {reason}") from None
