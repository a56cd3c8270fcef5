"""The pass that keeps the layers of a training net that make its predictions.

It needs only wiring, so it can drop losses and data layers that could not be set up.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..errors import printable
from ..layers.base import LAYER_TYPES
from ..proto.definitions import LayerDefinition, without
from ..proto.origin import suggestion
from ..proto.schema import LayerParameter
from .graph import Graph, Node
from .passes import ancestors, downstream
from .wiring import connect

# What turns the scores that a loss takes into probabilities.
_ACTIVATIONS = {
    "SoftmaxWithLoss": "Softmax",
    "InfogainLoss": "Softmax",
    "Accuracy": "Softmax",
    "SigmoidCrossEntropyLoss": "Sigmoid",
}


def is_score(param: LayerParameter) -> bool:
    """Whether a layer is a loss or an accuracy, be it a fork's or a Python one."""
    kind, name = LAYER_TYPES.get(param.type), param.type + param.python_param.layer
    if kind and param.type != "Python":
        return kind.is_loss or param.type.endswith(("Accuracy", "Evaluate"))
    return any(param.loss_weight) or any(w in name for w in ("Loss", "Accuracy", "Evaluate"))


def predicting(graph: Graph, notes: list[str], also: Iterable[Node] = ()) -> Graph:
    """With activations for its losses. Its `inputs` are the tops of sources that are still needed.

    It `also` keeps these nodes, with all that they need.
    The Graph must have no automatic Splits. The result's layers are copies, wired afresh.
    """
    _require_producers(graph)
    scores = _Scores(graph)
    heads = scores.heads()
    if not heads and not scores.outputs(graph):
        graph = _unsilenced(graph, notes)
    needed = ancestors(graph, map(scores.result, heads))
    for node, value in scores.predictions.items():
        if value not in needed and node.type != "Accuracy":
            notes.append(f'Dropped the auxiliary loss "{printable(node.definition.param.name)}"')
    for output in scores.outputs(graph):
        more = ancestors(graph, [output])
        if not heads or all(v in needed for v in more if not graph.producers[v].bottoms):
            needed |= more
    needed |= ancestors(graph, (value for node in also for value in node.tops))
    taken, kept = {*graph.names, *(node.definition.param.name for node in graph.nodes)}, []
    for node in graph.nodes:
        if (param := _if_needed(graph, node, needed)) is not None:
            kept.append(LayerDefinition(param, node.definition.origin))
        if node in heads and scores.lacks_activation(node):
            bottom = graph.names[scores.predictions[node]]
            name = "prob" if len(heads) == 1 else f"{bottom}_prob"
            param = _activation(node, bottom, name, taken)
            kept.append(LayerDefinition(param, node.definition.origin))
    fed = {graph.names[v] for v in needed if not graph.producers[v].bottoms}
    pruned = connect(kept, graph.name, graph.origin, graph.force_backward)
    made = (value for node in pruned.nodes if not node.bottoms for value in node.tops)
    return replace(pruned, inputs={pruned.names[v]: v for v in made if pruned.names[v] in fed})


class _Scores:
    """A net's losses and accuracies, and the value that each of them judges."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.predictions, depths = graph, dict[Node, int](), dict[int, int]()
        scoring = downstream(graph, lambda x: bool(x.bottoms) and is_score(x.definition.param))
        self._scored = {value for node in scoring for value in node.tops}
        for node in graph.nodes:
            depth = max((depths[value] + 1 for value in node.bottoms), default=0)
            depths |= dict.fromkeys(node.tops, depth)
            if node in scoring and self._scored.isdisjoint(node.bottoms):
                # A distance takes its bottoms either way round, so the deeper one is the net's.
                choices = node.bottoms[: 2 if node.type in ("EuclideanLoss", "SmoothL1Loss") else 1]
                self.predictions[node] = max(choices, key=depths.__getitem__)

    def heads(self) -> list[Node]:
        """The weightiest loss on each label, or of equals the last. The others are auxiliary."""
        by_label: dict[int, Node] = {}
        for node in sorted(self.predictions, key=_rank):
            prediction = self.predictions[node]
            by_label[next((v for v in node.bottoms if v != prediction), prediction)] = node
        return list({self.predictions[x]: x for x in sorted(by_label.values(), key=_rank)}.values())

    def result(self, head: Node) -> int:
        """Its prediction as probabilities, if the net computes those already, or else as it is."""
        return next(iter(self._probabilities(head)), self.predictions[head])

    def lacks_activation(self, head: Node) -> bool:
        return head.type in _ACTIVATIONS and not self._probabilities(head)

    def _probabilities(self, head: Node) -> list[int]:
        value = self.predictions[head]
        around = self.graph.producers[value], *self.graph.readers[value]
        return [top for x in around if x.type == _ACTIVATIONS.get(head.type) for top in x.tops]

    def outputs(self, graph: Graph) -> list[int]:
        """The computed values that are no scores, and that at most an HDF5Output reads."""
        tops = (v for x in graph.nodes if x.bottoms for v in x.tops if v not in self._scored)
        return [v for v in tops if all(x.type == "HDF5Output" for x in graph.readers[v])]


def _rank(score: Node) -> tuple[float, bool]:
    is_loss = score.type != "Accuracy"
    return abs(next(iter(score.definition.param.loss_weight), is_loss)), is_loss


def _require_producers(graph: Graph) -> None:
    for node in graph.nodes:
        for i, value in enumerate(node.bottoms):
            if value not in graph.producers:
                hint = suggestion(name := graph.names[value], graph.names[:value])
                cause = f'no earlier layer produces bottom "{name}"{hint}'
                raise node.definition.error(cause, ("bottom", i))


def _unsilenced(graph: Graph, notes: list[str]) -> Graph:
    """With no Silence on what the net computes, for a net that would otherwise give nothing."""
    nodes = list(graph.nodes)
    for i, node in enumerate(nodes):
        if node.type == "Silence":
            only = (value for value in node.bottoms if graph.readers[value] == [node])
            ends = [value for value in only if graph.producers[value].bottoms]
            names = (printable(graph.names[value]) for value in ends)
            notes += (f'The net ends in Silence, so "{name}" is an output' for name in names)
            nodes[i] = replace(
                node, bottoms=tuple(v for v in node.bottoms if v not in ends), stops=()
            )
    return graph.changed(nodes)


def _if_needed(graph: Graph, node: Node, needed: set[int]) -> LayerParameter | None:
    """A copy of its definition, less what only training reads."""
    param = without(node.definition.param, "loss_weight", "propagate_down")
    if node.type != "Silence":
        return None if needed.isdisjoint(node.tops) else param

    def stays(value: int) -> bool:
        """Whether it will exist: a kept layer makes all its tops, an Input only the needed."""
        producer = graph.producers[value]
        return not needed.isdisjoint(producer.tops if producer.bottoms else [value])

    param.bottom[:] = [graph.names[value] for value in node.bottoms if stays(value)]
    return param if param.bottom else None


def _activation(loss: Node, bottom: str, name: str, taken: set[str]) -> LayerParameter:
    while name in taken:
        name += "_"
    old, kind = loss.definition.param, _ACTIVATIONS[loss.type]
    param = LayerParameter(name=name, type=kind, bottom=[bottom], top=[name])
    options: dict[str, Any] = {
        "Accuracy": old.accuracy_param,
        "InfogainLoss": old.infogain_loss_param,
    }
    if (axis := options.get(loss.type, old.softmax_param).axis) != 1:
        param.softmax_param.axis = axis
    return param
