"""What each layer of a net holds and costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import torch
from torch import nn

from ..errors import Diagnostic
from ..graph.graph import Graph, Node
from ..graph.memory import FLOAT_BYTES
from ..graph.outline import InputShapes, outline
from ..layers.base import Layer
from ..proto.binary import Shape
from ..proto.schema import LayerParameter, enum_name
from .subject import Subject

COUNTS = ("parameters", "frozen", "statistics", "multiply_adds", "top_bytes")


@dataclass
class Row:
    """A layer's figures. If its shapes are unknown, only its names are filled in."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    top_shapes: list[Shape] | None = None
    blob_shapes: list[Shape] | None = None
    parameters: int | None = None  # that it owns
    frozen: int | None = None  # those of them with an lr_mult of 0
    statistics: int | None = None
    shared: int | None = None  # values that an earlier layer owns
    multiply_adds: int | None = None  # for a whole batch
    top_bytes: int | None = None


@dataclass
class Summary:
    name: str
    phase: str
    batch_size: int
    layers: list[Row]
    totals: dict[str, int]
    assumptions: list[Diagnostic]


def summarize(subject: Subject, input_shapes: InputShapes | None = None) -> Summary:
    net = outline(subject.definition, subject.state, input_shapes, subject.runs_python)
    return replace(summarize_graph(net, subject), assumptions=net.assumptions)


def summarize_graph(net: Graph, subject: Subject) -> Summary:
    held, pairs = _held(net), zip(subject.layers(), subject.nodes(net), strict=True)
    rows = [_row(net, node, written, held) for written, node in pairs]
    totals = {count: sum(getattr(row, count) or 0 for row in rows) for count in COUNTS}
    totals["weight_bytes"] = FLOAT_BYTES * (totals["parameters"] + totals["statistics"])
    sources = (row for row in rows if not row.bottoms and not row.blob_shapes)
    inputs = (shape for row in sources for shape in row.top_shapes or ())
    batch_size = next((shape[0] for shape in inputs if shape), 1)
    phase = enum_name(subject.state, "phase")
    return Summary(net.name, phase, batch_size, rows, totals, [])


def _held(net: Graph) -> Counter[tuple[Layer, str]]:
    """How many values of each kind each layer has."""
    held: Counter[tuple[Layer, str]] = Counter()
    for learnable in net.learnables:
        (owner, _), *sharers = learnable.users
        size, learned = learnable.blob.numel(), isinstance(learnable.blob, nn.Parameter)
        held[owner, "parameters" if learned else "statistics"] += size
        held[owner, "frozen"] += size * (learned and not learnable.lr_mult)
        for layer, _ in sharers:
            held[layer, "shared"] += size
    return held


def _row(net: Graph, node: Node, written: LayerParameter, held: Counter[tuple[Layer, str]]) -> Row:
    if not node.layers:
        return Row(written.name, written.type, list(written.bottom), list(written.top))
    bottoms, tops = ([net.shapes[value] for value in side] for side in (node.bottoms, node.tops))
    layer, names = node.layer, [net.names[value] for value in node.tops]
    new = [shape for name, shape in zip(names, tops, strict=True) if name not in written.bottom]
    return Row(
        written.name,
        written.type,
        list(written.bottom),
        names,
        tops,
        [spec.shape for spec in layer.blob_specs],
        parameters=held[layer, "parameters"],
        frozen=held[layer, "frozen"],
        statistics=held[layer, "statistics"],
        shared=held[layer, "shared"],
        multiply_adds=_multiply_adds(layer, bottoms, tops),
        top_bytes=0 if layer.caffe_top_aliases_bottom else FLOAT_BYTES * sum(map(prod, new)),
    )


def _multiply_adds(layer: Layer, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
    """As in papers, only a forward pass's products with weight matrices and kernels count."""
    if (count := layer.multiply_adds(bottoms, tops)) is not None or not (op := layer.op()):
        return count or 0
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    module, inputs = op.module(), [torch.zeros(shape) for shape in bottoms]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(*map(op.first, inputs) if op.first else inputs)
    return counter.get_total_flops() // 2
