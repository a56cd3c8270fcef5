"""A net placed on an engine's device, with its runs of layers replaced by faster equivalents."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ..graph.executor import Call
from ..graph.net import Net
from ..graph.passes import forced_python
from ..layers.data import ImageSource
from ..layers.python import Python
from .arena import Arena
from .cpu.scoring import Planned
from .edits import count_edits
from .engine import Engine
from .fusion import fuse
from .streams import Lead, Replayed

_T = TypeVar("_T")


class Pass(NamedTuple):
    loss: Tensor
    outputs: dict[str, Tensor]


def place(net: Net, engine: Engine) -> None:
    """Move a net to the device. Do it before making an arena or sharing its weights."""
    net.move_to(engine.device)
    for blob in (blob for layer in net.sequence for blob in layer.parameters()):
        if blob.ndim == 4 and engine.tuned:
            blob.data = blob.data.movedim(1, -1).contiguous().movedim(-1, 1)


class Runner:
    """Passes through a placed net. `backward` needs its blobs to be in `arena`.

    `passes` is how many are expected, which says whether loading its databases whole will pay.
    With `in_view`, fusion hides no named blob.
    """

    def __init__(
        self,
        net: Net,
        engine: Engine,
        arena: Arena | None = None,
        passes: float = math.inf,
        in_view: bool = False,
    ) -> None:
        self.net, self.engine, self._arena = net, engine, arena
        self.steady_shapes = not any(layer.shapes_vary for layer in net.sequence)
        self.graph = fuse(net, engine, arena, in_view or bool(net.observer))
        self.call: Call | None = None  # a hook that runs each node
        self.capturable = engine.graphs and all(layer.replayable for layer in net.sequence)
        self._moves: int | None = None
        self._lead = Lead() if engine.on_gpu else None
        self._sources = [layer for layer in net.sequence if not layer.param.bottom]
        self._score = self.replayed(self._forward_only)
        self._blobs = [each.blob for each in net.learnables]
        self._planned = Planned(self._forward_only, net, engine)
        self.forced, self._zeros = forced_python(net), list[Tensor]()
        for node in self.forced:
            assert isinstance(node.layer, Python)
            node.layer.zeros = self._zeros
        for layer in net.data_layers:
            if isinstance(layer, ImageSource) and engine.tuned:
                layer.resident = engine.claim_room(layer.feed, passes)

    def prepare(self) -> None:
        """Do the host's part of the next pass. Once shapes have varied, no graph is replayed."""
        if self._lead:
            self._lead.limit()
        moves = 0
        for layer in self._sources:
            layer.prepare()
            moves += layer.moves
        if self._moves not in (None, moves):
            self.steady_shapes = False
        self._moves = moves

    def replayed(self, whole_pass: Callable[[], _T]) -> Replayed[_T]:
        return Replayed(whole_pass, self.capturable, self.engine.side, self.net.seen)

    def forward(self) -> Pass:
        """Outputs are ready only after `backward` or `engine.side.join()`."""
        with self.engine.forward_context(self.steady_shapes):
            values = self.net.run(self.graph, call=self.call)
        loss = self.net.loss(values)
        loss = torch.zeros((), device=self.engine.device) if loss is None else loss
        while self._zeros:
            loss = loss + self._zeros.pop()
        return Pass(loss, {name: values[top].detach() for name, top in self.net.outputs.items()})

    def backward(self, loss: Tensor, scale: Tensor | None = None) -> None:
        """Add the gradients of loss * scale to the arena's."""
        if self._arena:
            self._arena.edits.count += 1  # an update follows
        if loss.requires_grad:
            loss.backward(scale)
        self.engine.side.join()

    def score(self) -> Pass:
        """A whole forward pass without gradients."""
        with self.engine.current():
            self.prepare()
            if self.engine.graphs or not self.steady_shapes:
                return self._score(self.steady_shapes)
            return self._planned(count_edits(self._blobs))

    @torch.no_grad()
    def _forward_only(self) -> Pass:
        result = self.forward()
        self.engine.side.join()
        return result
