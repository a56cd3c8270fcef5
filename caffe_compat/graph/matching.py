"""Finding runs of layers that can be done as one, and giving each a single node."""

from collections.abc import Callable
from typing import TypeVar, cast

from ..layers.base import Layer
from .graph import Graph, Node, Operation

_L = TypeVar("_L", bound=Layer)

# Whether a node may join a run, given the run's last node, or None if it would be the first.
Admits = Callable[[Node | None, Node], bool]


class Run:
    """A match in the making, from a Graph's node at `index` on. A pattern is calls of `take`.

    Each node that it takes is the only reader of the one before, whose top is then hidden.
    """

    def __init__(self, graph: Graph, index: int, admits: Admits | None, apart: bool) -> None:
        self.graph, self.start, self.nodes = graph, graph.nodes[index], list[Node]()
        self._index, self._admits, self._apart = index, admits, apart

    def take(
        self, kind: type[_L], suits: Callable[[_L], bool] | None = None, bottoms: int = 1
    ) -> _L | None:
        """Add the next layer to the run if it is of this kind, with one top, and suits."""
        node = self._next()
        if not node or len(node.layers) != 1 or node.layer.kind is not kind:
            return None
        if (len(node.bottoms), len(node.tops)) != (bottoms, 1):
            return None
        if self._admits and not self._admits(self.nodes[-1] if self.nodes else None, node):
            return None
        layer = cast(_L, node.layer)
        if suits and not suits(layer):
            return None
        self.nodes.append(node)
        return layer

    def _next(self) -> Node | None:
        if not self.nodes:
            return self.start
        graph, (value,) = self.graph, self.nodes[-1].tops
        if len(graph.readers[value]) != 1 or value in graph.results or value in graph.blocked:
            return None
        (reader,), place = graph.readers[value], self._index + len(self.nodes)
        if self._apart:  # it will run earlier than it did, so it may need no other value
            return reader if len(reader.bottoms) == 1 else None
        return reader if graph.nodes[place] is reader else None

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Those taken or, if none was, that of the first node."""
        return tuple(layer for node in self.nodes or [self.start] for layer in node.layers)

    def merged(self, operation: Operation) -> Node:
        """A node for the run. Its bottoms are those of the run's nodes that come from outside."""
        nodes = self.nodes or [self.start]
        hidden = {value for node in nodes for value in node.tops}
        read = [
            (v, i in x.stops) for x in nodes for i, v in enumerate(x.bottoms) if v not in hidden
        ]
        bottoms = tuple(value for value, _ in read)
        stops = tuple(i for i, (_, is_stopped) in enumerate(read) if is_stopped)
        return Node(self.start.definition, bottoms, nodes[-1].tops, stops, self.layers, operation)


def replace_runs(
    graph: Graph,
    match: Callable[[Run], Operation | None],
    admits: Admits | None = None,
    apart: bool = False,
) -> Graph:
    """A pass. At each node, `match` takes a run and returns its operation, or None to leave it.

    If it takes nothing, the operation is for that node alone. A run's nodes must be adjacent in
    the graph's order. With `apart`, other nodes may lie between them, and then run after it.
    """
    nodes, taken = [], set[Node]()
    for index, node in enumerate(graph.nodes):
        if node in taken:
            continue
        run = Run(graph, index, admits, apart)
        if (operation := match(run)) is None:
            nodes.append(node)
        else:
            nodes.append(run.merged(operation))
            taken.update(run.nodes)
    return graph.changed(nodes)
