"""Forward and backward over a range of layers, with every named blob left in view."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..engine.arena import Arena
from ..engine.engine import Engine
from ..engine.fusion import unfused
from ..engine.runner import place
from ..graph.executor import execute
from ..graph.graph import Graph, Node
from ..graph.net import Net
from . import session
from .backward import Backward
from .fused import FusedForward
from .store import Store


class Passes:
    def __init__(self, net: Net, engine: Engine | None = None, arena: Arena | None = None) -> None:
        """With an engine, the net stays on its device; otherwise it follows the session's mode."""
        self.net, self._fixed, self._engine = net, engine is not None, engine
        self.store = Store(net, arena)
        self.gradients = Backward(self.store)
        self.callbacks: dict[str, list[Callable[[int], object]]] = {}
        self._fused: FusedForward | None = None
        self._unfused: Graph | None = None
        if engine:
            self.store.device = engine.device

    def engine(self) -> Engine:
        """Moves the net, if the mode has changed."""
        if not self._engine or (not self._fixed and self._engine.device != session.device()):
            self._engine, self._fused, self._unfused = session.engine(training=False), None, None
            self.store.fetch()
            place(self.net, self._engine)
            self.store.device = self._engine.device
            for weight in self.store.weights:
                weight.moved()
        return self._engine

    def forward(self, start: int, end: int) -> None:
        net, store, engine = self.net, self.store, self.engine()
        unwatched = (start, end) == (0, len(net.nodes) - 1) and not self.callbacks
        store.reshape_pending &= not unwatched
        store.reshape()
        with engine.current():
            if unwatched and not self.gradients.layers:
                self._fused = self._fused or FusedForward(store, engine, not self._fixed)
                self._fused()
            else:
                self._forward_layers(start, end + 1, engine)
        net.check()

    def loss(self, start: int, end: int) -> Tensor:
        """These layers' share of it. As in Caffe, each loss is weighted by its diff."""
        net, store = self.net, self.store
        loss = torch.zeros((), device=store.device)
        for top in net.loss_weights:
            if start <= net.producers[top].layer.context.index <= end:
                loss += (store[top] * self.gradients.diff(top)).sum()
        return loss

    def backward(self, start: int, end: int) -> None:
        engine = self.engine()
        self.store.reshape()
        with engine.current():
            for index in range(start, end - 1, -1):
                node = self._layers(engine).nodes[index]
                self._call("before_backward", node)
                if node.layer in self.gradients.layers:
                    self.gradients.run(node)
                self._call("after_backward", node)

    def _forward_layers(self, start: int, stop: int, engine: Engine) -> None:
        graph, store, call = self._layers(engine), self.store, self.gradients.forward
        self.net.noise.tick()
        with engine.forward_context(steady_shapes=False):
            execute(graph, store, start, stop, before=self._before, call=call, after=self._after)

    def _layers(self, engine: Engine) -> Graph:
        if self._unfused is None:
            self._unfused = unfused(self.net, engine)
        return self._unfused

    def _before(self, node: Node) -> None:
        self._call("before_forward", node)
        self.store.fetch(node.layer)
        node.layer.prepare()

    def _after(self, node: Node) -> None:
        params = self.store.params[node.layer]
        self.store.publish([param.weight for param in params if param.weight.is_volatile])
        self._call("after_forward", node)

    def _call(self, event: str, node: Node) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(node.layer.context.index)
