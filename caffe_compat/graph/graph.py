"""A net as numbered values and the nodes between them: what passes change and the executor runs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor

from ..errors import Diagnostic
from ..layers.base import Layer
from ..proto.binary import Shape
from ..proto.definitions import LayerDefinition
from ..proto.origin import Origin
from .parameters import Learnable

Operation = Callable[..., Any]  # from a node's bottoms to its top, or a sequence of its tops
Values = dict[int, Tensor]


def _not_set_up(*bottoms: Tensor) -> Tensor:
    raise NotImplementedError("a node cannot run before its layer is set up")


@dataclass(frozen=True, eq=False)
class Node:
    """A layer, or a run of layers done as one, with the values that it reads and writes."""

    definition: LayerDefinition  # of its first layer
    bottoms: tuple[int, ...]
    tops: tuple[int, ...]
    stops: tuple[int, ...] = ()  # the positions among `bottoms` into which no gradient passes
    layers: tuple[Layer, ...] = ()  # none before it is set up, or if a fault prevented that
    operation: Operation = _not_set_up  # its layer, or what a pass has put in its place

    @property
    def layer(self) -> Layer:
        return self.layers[0]

    @property
    def type(self) -> str:
        return self.definition.param.type

    def carry(self, shapes: list[Shape]) -> None:
        """Set its tops' entries in a list of every value's shape, from those of its bottoms."""
        tops = self.layer.top_shapes(*(shapes[value] for value in self.bottoms))
        for value, shape in zip(self.tops, tops, strict=True):
            shapes[value] = shape


@dataclass(eq=False, repr=False)
class Graph:
    """Nodes in the order that they run. Each value is written once: in-place layers make new ones.

    A pass leaves its Graph as it is, and returns another that shares its layers and its numbering.
    """

    name: str
    origin: Origin
    nodes: Sequence[Node]
    names: list[str]  # of each value
    outputs: dict[str, int]  # sorted by name
    loss_weights: dict[int, float]
    force_backward: bool = False
    shapes: list[Shape] = field(default_factory=list)  # of each value, as it was set up
    inputs: dict[str, int] = field(default_factory=dict)
    # In the order of a solverstate's history, which has frozen blobs and statistics too.
    learnables: list[Learnable] = field(default_factory=list)
    faults: list[Diagnostic] = field(default_factory=list)  # found while building it
    unknown: set[int] = field(default_factory=set)  # values whose shape a fault has hidden

    def __post_init__(self) -> None:
        nodes = self.nodes
        self.sequence = [layer for node in nodes for layer in node.layers]
        self._checked = [layer for layer in self.sequence if type(layer).check is not Layer.check]
        self.results = {*self.outputs.values(), *self.loss_weights}
        self.blocked = {node.bottoms[i] for node in nodes for i in node.stops}
        self.producers = {value: node for node in nodes for value in node.tops}
        # As a net is built, Splits leave each value one reader at most. A pass may remove them.
        self.readers: list[list[Node]] = [[] for _ in self.names]
        for node in nodes:
            for value in set(node.bottoms):
                self.readers[value].append(node)
        # Each node, with those of its bottoms that nothing needs afterwards.
        self.steps = [(node, self._last_read_by(node)) for node in nodes]

    def _last_read_by(self, node: Node) -> tuple[int, ...]:
        return tuple(v for v in set(node.bottoms) - self.results if self.readers[v][-1] is node)

    def parts(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(Graph)}

    def changed(self, nodes: Iterable[Node], **parts: Any) -> "Graph":
        """A Graph with these nodes, and any other parts that are given."""
        parts["nodes"] = list(nodes)
        return Graph(**self.parts() | parts)

    def given(self, values: Collection[int]) -> "Graph":
        """Without the nodes that make these values, which the caller will supply."""
        return self.changed(x for x in self.nodes if not any(top in values for top in x.tops))

    def last_values(self) -> dict[str, int]:
        """What each blob holds at the end of a pass."""
        return {name: value for value, name in enumerate(self.names)}

    def loss(self, values: Values) -> Tensor | None:
        """Σ loss_weight * sum(top), or None for a net without losses."""
        total = None
        for value, weight in self.loss_weights.items():
            top = values[value]
            term = top.float().sum() if top.ndim else top
            term = term if weight == 1 else term * weight
            total = term if total is None else total + term
        return total

    def check(self) -> None:
        """Raise any fault that a layer has noted. This waits for the device."""
        for layer in self._checked:
            layer.check()
