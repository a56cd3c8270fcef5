"""The pass that keeps the layers between some blobs and others.

It needs only wiring, so what it cuts away may be Python layers, or types that we lack.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..proto.definitions import LayerDefinition
from ..proto.schema import LayerParameter
from .graph import Graph, Node
from .passes import ancestors
from .wiring import connect

Ends = Mapping[str, int]  # values, by the names that they are to have


def cut(graph: Graph, inputs: Ends, outputs: Ends) -> Graph:
    """With exactly these outputs. Its `inputs` are those of these, and of its own, that they need.

    The Graph must have no automatic Splits. The result's layers are copies, wired afresh, and the
    Input layer that it gains has no shapes.
    """
    needed = ancestors(graph, outputs.values(), barred=set(inputs.values()))
    nodes = [node for node in graph.nodes if not needed.isdisjoint(node.tops)]
    read = {value for node in nodes for value in node.bottoms}
    fed = {value: name for name, value in inputs.items() if value in read}
    # An output is a top that nothing reads, so one that is read needs a copy.
    direct = {value: name for name, value in outputs.items() if value not in read}
    names = _Names(graph, [*inputs, *outputs])
    tops = names.of_tops(nodes, fed, direct, set(outputs.values()))
    bottoms = tops | fed
    layers: list[LayerDefinition] = []

    def add(name: str, **fields: object) -> None:
        param = LayerParameter(name=names.of_layer(name), **fields)
        layers.append(LayerDefinition(param, graph.origin))

    for node in sorted(nodes, key=lambda node: bool(node.bottoms)):
        param = copy.deepcopy(node.definition.param)
        param.bottom[:] = [bottoms[value] for value in node.bottoms]
        param.top[:] = [tops[value] for value in node.tops]
        layers.append(replace(node.definition, param=param))
        for name, value in outputs.items():
            if value in node.tops and direct.get(value) != name:
                add(f"{name}_output", type="Split", bottom=[tops[value]], top=[name])
    if spare := [tops[v] for x in nodes if x.bottoms for v in x.tops if v not in needed]:
        add("silence", type="Silence", bottom=spare)
    if fed:
        add("input", type="Input", top=fed.values())
        layers.insert(sum(not node.bottoms for node in nodes), layers.pop())
    part = connect(layers, graph.name, graph.origin, graph.force_backward)
    used = {*fed.values(), *(tops[value] for value in needed)}
    made = (value for node in part.nodes if not node.bottoms for value in node.tops)
    return replace(part, inputs={part.names[v]: v for v in made if part.names[v] in used})


class _Names:
    """Blobs keep their names, unless an input or an output has taken them."""

    def __init__(self, graph: Graph, reserved: Iterable[str]) -> None:
        self._graph, self._blobs = graph, set(reserved)
        self._layers = {node.definition.param.name for node in graph.nodes}

    def of_layer(self, name: str) -> str:
        while name in self._layers:
            name += "_"
        self._layers.add(name)
        return name

    def of_tops(
        self, nodes: Sequence[Node], fed: dict[int, str], direct: dict[int, str], ends: set[int]
    ) -> dict[int, str]:
        """A layer stays in place, unless it would overwrite an input or an output."""
        names, runs = self._graph.names, dict[int, list[int]]()  # of values that share a blob
        for node in nodes:
            free = {names[v]: v for v in node.bottoms if v not in fed and v not in ends}
            for top in node.tops:
                stays = names[top] in free and direct.get(top, names[top]) == names[top]
                runs[top] = [*runs.pop(free[names[top]]), top] if stays else [top]
        named = [(direct.get(last) or self._new(run[0]), run) for last, run in runs.items()]
        return {value: name for name, run in named for value in run}

    def _new(self, value: int) -> str:
        name = next(name for name in self._choices(value) if name not in self._blobs)
        self._blobs.add(name)
        return name

    def _choices(self, value: int) -> Iterator[str]:
        yield (own := self._graph.names[value])
        layer = self._graph.producers[value].definition.param.name
        for name in layer, f"{own}_inner", *(f"{own}_{i}" for i in range(len(self._graph.names))):
            if name and name not in self._graph.names:
                yield name
