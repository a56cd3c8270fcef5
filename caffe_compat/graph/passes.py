"""Small passes from a Graph to a Graph, and the walks that larger ones share."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from .graph import Graph, Node


def without_splits(graph: Graph) -> Graph:
    """With the readers of a Split's tops reading its bottom, so that a value may have several."""
    original, stopped, nodes = list(range(len(graph.names))), set[int](), []
    for node in graph.nodes:
        bottoms = tuple(original[value] for value in node.bottoms)
        stops = tuple(i for i, v in enumerate(node.bottoms) if i in node.stops or v in stopped)
        if node.type != "Split":
            nodes.append(replace(node, bottoms=bottoms, stops=stops))
            continue
        stopped.update(node.tops if stops else ())
        for top in node.tops:
            original[top] = bottoms[0]
    weights: dict[int, float] = {}
    for value, weight in graph.loss_weights.items():
        weights[original[value]] = weights.get(original[value], 0) + weight
    outputs = {name: original[value] for name, value in graph.outputs.items()}
    return graph.changed(nodes, outputs=outputs, loss_weights=weights)


def ancestors(graph: Graph, values: Iterable[int], barred: Collection[int] = ()) -> set[int]:
    """These values, and all that they are computed from, short of those that are `barred`."""
    found = set(values)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.tops):
            found.update(value for value in node.bottoms if value not in barred)
    return found


def forced_python(graph: Graph) -> list[Node]:
    """The Python layers under no loss, which may yet give a gradient under `force_backward`."""
    if not graph.force_backward:
        return []
    under_loss = ancestors(graph, graph.loss_weights, graph.blocked)
    return [
        x for x in graph.nodes if x.type == "Python" and x.bottoms and under_loss.isdisjoint(x.tops)
    ]


def downstream(
    graph: Graph, is_start: Callable[[Node], bool], barred: Collection[int] = ()
) -> set[Node]:
    """These nodes, and all that are fed by them through values that are not `barred`."""
    found = set(filter(is_start, graph.nodes))
    for node in graph.nodes:
        for value in node.tops if node in found else ():
            found.update(() if value in barred else graph.readers[value])
    return found
