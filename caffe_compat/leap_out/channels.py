"""Following a widened blob through a net: where each old channel ends up."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph.graph import Graph, Node
from ..layers.arithmetic import Broadcasting, Eltwise
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..layers.neuron import Neuron
from ..layers.normalization import LRN, BatchNorm
from ..layers.pooling import Pooling
from ..layers.shaping import Concat, Flatten, Split
from ..proto.schema import enum_name


@dataclass(frozen=True)
class Growth:
    """An axis that now has `size` places, of which the old ones are at `old`."""

    old: tuple[int, ...]
    size: int

    @classmethod
    def appended(cls, before: int, after: int) -> "Growth":
        return cls(tuple(range(before)), after)

    @property
    def grew(self) -> bool:
        return self.size > len(self.old)

    def flattened(self, inner: int) -> "Growth":
        return Growth(
            tuple(i * inner + j for i in self.old for j in range(inner)), self.size * inner
        )

    def __add__(self, other: "Growth") -> "Growth":
        return Growth(self.old + tuple(self.size + i for i in other.old), self.size + other.size)


@dataclass(frozen=True)
class Change:
    """How a layer's inputs and outputs have grown."""

    inputs: Growth
    outputs: Growth

    def embed(self, layer: Layer, index: int, old: Tensor, new: Tensor) -> None:
        """Put a blob's old values in the new one. New inputs then add nothing to old units."""
        rows = torch.tensor(self.outputs.old)
        if index or not isinstance(layer, Convolution | InnerProduct):
            if old.shape == new.shape:  # BatchNorm's factor, or a scalar
                new.copy_(old)
            else:
                new[rows] = old
            return
        if layer.transposed if isinstance(layer, Convolution) else layer.transpose:
            old, new = old.transpose(0, 1), new.transpose(0, 1)
        new[rows] = 0
        new[rows[:, None], torch.tensor(self.inputs.old)] = old


def follow(net: Graph, widths: dict[str, int]) -> dict[Layer, Change]:
    """The layers whose blobs grow when these get new widths. Raises at any that cannot follow."""
    growths: dict[int, Growth] = {}
    changes = {}
    for node in net.nodes:
        layer = node.layer
        if layer.name not in widths and growths.keys().isdisjoint(node.bottoms):
            continue
        bottoms = [growths.get(value) or _unchanged(net, value) for value in node.bottoms]
        change = _change(net, node, bottoms, widths.get(layer.name))
        if layer.blob_specs:
            changes[layer] = change
        if change.outputs.grew:
            if not net.loss_weights.keys().isdisjoint(node.tops):
                raise layer.error("its top counts towards the loss, so cannot be widened")
            growths |= dict.fromkeys(node.tops, change.outputs)
    return changes


def _unchanged(net: Graph, value: int) -> Growth:
    channels = math.prod(net.shapes[value][1:2])
    return Growth.appended(channels, channels)


def _change(net: Graph, node: Node, bottoms: list[Growth], width: int | None) -> Change:
    layer, first, shape = node.layer, bottoms[0], net.shapes[node.bottoms[0]]
    outputs, alike = _unchanged(net, node.tops[0]), len(set(bottoms)) == 1
    widened = Growth.appended(outputs.size, width or outputs.size)
    match layer:
        case Convolution() if layer.channel_axis == 1 and layer.geometry.group == 1 and alike:
            return Change(first, widened)
        case InnerProduct() if layer.first_axis == 1:
            return Change(first.flattened(math.prod(shape[2:])), widened)
        case Flatten() if net.shapes[node.tops[0]][0] == shape[0]:
            return Change(first, first.flattened(outputs.size // shape[1]))
        case Concat() if layer.along == 1:
            return Change(first, sum(bottoms[1:], first))
        case Concat() | Eltwise() if alike:
            return Change(first, first)
        case Broadcasting() if len(bottoms) == 1 and layer.first_axis % len(shape) >= 1:
            return Change(first, first)
        case LRN() if enum_name(layer.param.lrn_param, "norm_region") == "WITHIN_CHANNEL":
            return Change(first, first)
        case Neuron() | Pooling() | BatchNorm() | Split():
            return Change(first, first)
    reasons = {
        "Eltwise": "unless its other bottoms are widened alike",
        "LRN": "without changing its old channels; --reinit allows that",
        "Convolution": "with groups, or on another axis than 1",
    }
    reason = "" if layer.is_loss else reasons.get(layer.param.type, "")
    raise layer.error(f"{layer.param.type} cannot follow a widening {reason}".strip())
