"""ReLU6 as converters write it for Caffe 1.0: y = ReLU(x), then y - ReLU(y - 6).

As one layer, it can join a chain like any other activation.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ..graph.graph import Graph, Node
from ..layers.arithmetic import Eltwise
from ..layers.base import Layer
from ..layers.neuron import Power, ReLU
from ..layers.shaping import Split
from .activations import ACTIVATIONS, Activation, between, clip

_KINDS = [ReLU, Split, Power, ReLU, Eltwise]


class Capped(Layer):
    """It has the first ReLU's definition, with the cap as a Clip's."""

    def __init__(self, parts: Sequence[Layer]) -> None:
        super().__init__(parts[0].definition, parts[0].context)
        self._parts, self.param = tuple(parts), type(self.param)()
        self.param.CopyFrom(parts[0].param)
        self.param.clip_param.min = 0
        self.param.clip_param.max = -parts[2].param.power_param.shift

    def forward(self, x: Tensor) -> Tensor:
        relu, _, lower, excess, subtract = self._parts
        y = relu(x)
        return subtract(y, excess(lower(y)))


def capped_gradient(dy: Tensor, z: Tensor, low: float, high: float) -> Tensor:
    """It passes at the cap, but not at 0."""
    return between(dy, z, low, high * 1.0000001)


ACTIVATIONS[Capped] = lambda param: Activation(clip, capped_gradient, (0.0, param.clip_param.max))


def with_caps_joined(graph: Graph) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes.append(node)
        if _is_cap(run := nodes[-len(_KINDS) :], graph):
            layer = Capped([each.layer for each in run])
            joined = replace(run[0], tops=node.tops, layers=(layer,), operation=layer)
            nodes[-len(_KINDS) :] = [joined]
    return graph.changed(nodes)


def _is_cap(run: Sequence[Node], graph: Graph) -> bool:
    if [type(node.layer) for node in run] != _KINDS:
        return False
    relu, split, lower, excess, subtract = run
    power, sum_ = lower.layer.param.power_param, subtract.layer.param.eltwise_param
    inner = {top for node in run[:-1] for top in node.tops}
    return (
        (split.bottoms, excess.bottoms, subtract.bottoms[1:])
        == (relu.tops, lower.tops, excess.tops)
        and set(split.tops) == {*lower.bottoms, subtract.bottoms[0]}
        and not any(node.layer.param.relu_param.negative_slope for node in (relu, excess))
        and (power.power, power.scale, sum_.operation, sum_.coeff) == (1, 1, sum_.SUM, [1, -1])
        and power.shift < 0
        and inner.isdisjoint(graph.results)
        and inner.isdisjoint(graph.blocked)
    )
