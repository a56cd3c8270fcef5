"""A net as a PyTorch user would write it: what `to_torch` and exported source are made from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from ..layers.arithmetic import Eltwise
from ..layers.base import Layer
from ..layers.neuron import Power, ReLU
from ..layers.normalization import BatchNorm
from ..layers.op import Op
from ..proto.schema import FillerParameter
from .affine import take_norm_and_scale
from .graph import Graph, Node, Operation
from .matching import Run, replace_runs
from .passes import without_splits

STOCK_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


@dataclass(frozen=True)
class Held:
    """A tensor of an op's module, and the blob that it stands for."""

    attribute: str
    value: Tensor
    blob: Tensor
    filler: FillerParameter | None = None  # None if no filler makes it

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.blob, nn.Parameter)


def torch_form(graph: Graph, is_stock: Callable[[BatchNorm], bool] = lambda _: True) -> Graph:
    """A pass. Split and Silence go, and each node's operation is an Op, if its layer has one.

    A BatchNorm that `is_stock` becomes torch's module, and takes in the Scale after it.
    """

    def match(run: Run) -> Operation | None:
        layer = run.start.layer
        if isinstance(layer, BatchNorm) and layer.suits_torch and is_stock(layer):
            _, scale = take_norm_and_scale(run)
            if scale and [x.shape for x in scale.storage] != [(layer.channels,)] * 2:
                scale, run.nodes[:] = None, [run.start]
            return layer.stock_op(affine=bool(scale) or layer.scale_bias)
        return layer.torch_op()

    graph = without_splits(graph)
    graph = graph.changed(node for node in graph.nodes if node.type != "Silence")
    return _with_relu6(replace_runs(graph, match))


def held_by(node: Node) -> list[Held]:
    """The tensors of a node's module."""
    held = [each for layer in node.layers for each in _held_by(layer)]
    if isinstance(node.layer, BatchNorm) and is_stock_norm(node):
        averages = node.layer.finished_averages(*node.layer.blobs[:3]).items()
        held[:3] = (
            replace(each, attribute=name, value=value)
            for each, (name, value) in zip(held[:3], averages, strict=True)
        )
    return held


def is_stock_norm(node: Node) -> bool:
    return isinstance(node.operation, Op) and node.operation.kind in STOCK_NORMS


def _held_by(layer: Layer) -> list[Held]:
    held = [Held(name, value, value) for name, value in layer.op_tensors().items()]
    for i, (spec, blob) in enumerate(zip(layer.blob_specs, layer.storage, strict=True)):
        held[i] = replace(held[i], blob=blob, filler=spec.filler if layer.has_fillers else None)
    return held


def _with_relu6(graph: Graph) -> Graph:
    """Caffe 1.0 has no ReLU6, so nets spell it y = ReLU(x), and then y - ReLU(y - 6)."""
    nodes, gone = [], set[Node]()
    for node in graph.nodes:
        if rest := _rest_of_relu6(graph, node):
            gone.update(rest)
            layers = (node.layer, *(each.layer for each in rest))
            nodes.append(replace(node, tops=rest[-1].tops, layers=layers, operation=Op(nn.ReLU6)))
        elif node not in gone:
            nodes.append(node)
    return graph.changed(nodes)


def _rest_of_relu6(graph: Graph, first: Node) -> list[Node]:
    if first.layer.kind is not ReLU or first.layer.slope or len(graph.readers[first.tops[0]]) != 2:
        return []
    start, end = graph.readers[first.tops[0]]
    run = Run(graph, graph.nodes.index(start), admits=None, apart=True)
    is_excess = run.take(Power, _subtracts_6) and run.take(ReLU, lambda relu: not relu.slope)
    if not is_excess or end.layer.kind is not Eltwise or end.layer.coefficients != [1, -1]:
        return []
    hidden = *first.tops, *run.nodes[-1].tops
    is_closed = graph.readers[hidden[1]] == [end] and graph.results.isdisjoint(hidden)
    is_plain = end.layer.operation == "SUM" and not start.stops and not end.stops
    return [*run.nodes, end] if end.bottoms == hidden and is_closed and is_plain else []


def _subtracts_6(layer: Power) -> bool:
    options = layer.param.power_param
    return (options.power, options.scale, options.shift) == (1, 1, -6)
