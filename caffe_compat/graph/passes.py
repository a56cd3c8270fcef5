"""Small passes from a Graph to a Graph."""

from dataclasses import replace

from .graph import Graph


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
