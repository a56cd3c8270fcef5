"""What a node was given in a forward pass, from which its layers can be run again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from ..graph.graph import Node
from ..layers.base import Layer, as_tuple
from ..layers.neuron import Dropout, ReLU
from ..layers.pooling import Pooler
from ..layers.recurrent import Recurrent
from ..rng.noise import Noise
from ..rng.stream import RandomStream


class Memo:
    """Make it just before the node runs. It copies only what running, or an update, would lose."""

    def __init__(self, node: Node, bottoms: list[Tensor]) -> None:
        self._layers, self.bottoms = node.layers, [x.detach() for x in bottoms]
        self._counter: Tensor | None = None
        self._stream: list[int] | None = None
        self._copies: dict[int, Tensor] = {}  # by the id of the original
        for layer in node.layers:
            if _draws(layer):
                noise = layer.context.noise
                self._counter = noise.counter.clone()
                if not noise.counted:
                    noise.on_host(self._note_stream, noise.stream)
        self._state = node.layer.state.clone() if isinstance(node.layer, Recurrent) else None
        for layer in node.layers[:-1]:
            for blob in layer.parameters(recurse=False):
                self._copies[id(blob)] = blob.detach().clone()

    def _note_stream(self, stream: RandomStream) -> None:
        self._stream = stream.state

    @torch.no_grad()
    def bottoms_of(self, wanted: Layer) -> list[Tensor]:
        """Within a fused node they were never stored, so the layers before it are run again."""
        waiting = tuple(self.bottoms)
        for layer in self._layers[: self._layers.index(wanted)]:
            count = len(layer.param.bottom)
            with self.repeating(layer), layer.using(lambda blob: self._copies[id(blob)]):
                waiting = as_tuple(layer(*waiting[:count])) + waiting[count:]
        return list(waiting[: len(wanted.param.bottom)])

    @contextmanager
    def repeating(self, layer: Layer) -> Iterator[None]:
        """Meanwhile the layer has the random numbers and state that it had, and changes nothing."""
        context, buffers = layer.context, layer._buffers
        copies = {name: x.clone() for name, x in buffers.items() if x is not None}
        if self._state is not None:
            copies["state"] = self._state.clone()
        if self._counter is not None:
            noise = Noise(RandomStream(0))
            noise.counter = self._counter
            if self._stream:
                noise.stream.state = self._stream
            layer.context = replace(context, noise=noise)
        vars(layer)["_buffers"] = copies
        try:
            yield
        finally:
            vars(layer).update(context=context, _buffers=buffers)


def top_will_do(layers: Sequence[Layer]) -> bool:
    """For a ReLU, alone or with a Dropout, the last top has the signs that its backward needs."""
    relu, others = layers[0], [type(layer) for layer in layers[1:]]
    return isinstance(relu, ReLU) and relu.slope >= 0 and others in ([], [Dropout])


def _draws(layer: Layer) -> bool:
    is_stochastic = isinstance(layer, Pooler) and layer.method == "STOCHASTIC"
    return layer.training and (is_stochastic or isinstance(layer, Dropout))
