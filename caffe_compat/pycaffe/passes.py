"""Forward and backward over a range of layers, with every named blob left in view."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..engine.engine import Engine
from ..engine.fusion import fuse, unfused
from ..engine.runner import place
from ..graph.executor import execute
from ..graph.graph import Graph, Node
from ..graph.net import Net
from ..graph.passes import ancestors, downstream
from ..graph.weights import share_weights
from ..layers.base import as_tuple
from ..layers.sources import BufferedSource
from . import session
from .blobs import Activation

Callbacks = list[Callable[[int], object]]


class _Record(NamedTuple):
    bottoms: list[Tensor]
    tops: tuple[Tensor, ...]
    aliases: list[tuple[Tensor, Tensor]]  # each learned blob, and the leaf that stood for it


class _Blobs:
    """The executor's store: each value is read from the blob of its name, and written to it."""

    def __init__(self, blobs: list[Activation]) -> None:
        self._of = blobs

    def __getitem__(self, value: int) -> Tensor:
        return self._of[value].get_value()

    def __setitem__(self, value: int, tensor: Tensor) -> None:
        self._of[value].set_value(tensor)

    def __delitem__(self, value: int) -> None:
        """A blob stays in view after it has been read."""


class Passes:
    """Each layer is recorded for backward on its own, so that a pass can start and end anywhere."""

    def __init__(self, net: Net, engine: Engine | None = None) -> None:
        """With an engine, the net stays on its device; otherwise it follows the session's mode."""
        self.net, self._fixed, self._engine = net, engine is not None, engine
        self.blobs: dict[str, Activation] = {}
        for value, name in enumerate(net.names):
            blob = self.blobs.setdefault(name, Activation(net.shapes[value], 0, self._reshape))
            blob.loss_weight = net.loss_weights.get(value, 0)
        self._of = [self.blobs[name] for name in net.names]
        for node in net.nodes:
            if isinstance(layer := node.layer, BufferedSource):
                for i, value in enumerate(node.tops):
                    self._of[value].source = partial(layer.assign, i)
                    self._of[value].value = layer.top(i)
        self.callbacks: dict[str, Callbacks] = {}
        self.reshape_pending = False
        self._differentiated, self._backward_layers = _needs_backward(net)
        self._recorded: dict[int, _Record] = {}
        self._fused: Graph | None = None
        self._unfused: Graph | None = None
        net.observer = self._see

    def _see(self, value: int, tensor: Tensor) -> None:
        """A blob keeps its last value and the gradient of its first, and lets go of older ones."""
        blob, seen = self._of[value], self.net.seen
        seen[blob, "data"], blob.value = tensor.detach(), None
        if tensor.requires_grad:
            blob.gradient = None
            seen.pop((blob, "diff"), None)
            tensor.register_hook(partial(seen.__setitem__, (blob, "diff")))

    def adopt(self) -> None:
        """Show the last pass that the engine ran. A replayed graph refills the same tensors."""
        for (blob, part), tensor in self.net.seen.items():
            if part == "data":
                blob.set_value(tensor)
            else:
                blob.gradient = tensor

    def _reshape(self) -> None:
        """Put off until a shape is needed, since a forward pass usually comes first."""
        if self.reshape_pending:
            self.reshape_pending = False
            shapes = list(self.net.shapes)
            for node in self.net.nodes:
                node.carry(shapes)
                for value in node.tops:
                    self._of[value].reshape(*shapes[value])

    def _current_engine(self) -> Engine:
        if not self._engine or (not self._fixed and self._engine.device != session.device()):
            self._engine, self._fused, self._unfused = session.engine(training=False), None, None
            place(self.net, self._engine)
        return self._engine

    def share_with(self, other: "Passes") -> None:
        self._current_engine()
        other._current_engine()
        share_weights(self.net, other.net)
        self._fused = None

    def forward(self, start: int, end: int) -> None:
        net, engine = self.net, self._current_engine()
        self.reshape_pending = False
        net.noise.tick()
        whole = (start, end) == (0, len(net.nodes) - 1)
        with engine.current(), engine.forward_context(steady_shapes=False):
            if whole and not self._backward_layers and not self.callbacks:
                self._forward_fused(engine)
            else:
                self._forward_layers(start, end, engine)
        net.check()

    @torch.no_grad()
    def _forward_fused(self, engine: Engine) -> None:
        if self._fused is None:
            self._fused = fuse(self.net, engine, None, in_view=True)
        for layer in self.net.sequence:
            layer.prepare()
        execute(self._fused, _Blobs(self._of))
        engine.side.join()

    def _forward_layers(self, start: int, end: int, engine: Engine) -> None:
        if self._unfused is None:
            self._unfused = unfused(self.net, engine)
        execute(
            self._unfused,
            _Blobs(self._of),
            start,
            end + 1,
            before=lambda node: self._call("before_forward", node.layer.context.index),
            call=partial(self._record, engine.device),
            after=lambda node: self._call("after_forward", node.layer.context.index),
        )

    def _record(self, device: torch.device, node: Node, given: list[Tensor]) -> tuple[Tensor, ...]:
        """Run a layer on leaves of its own, so that its backward pass can be run alone."""
        layer, index = node.layer, node.layer.context.index
        bottoms = [x.to(device).detach() for x in given]
        for value, bottom in zip(node.bottoms, bottoms, strict=True):
            bottom.requires_grad_(value in self._differentiated)
        layer.prepare()
        aliases: list[tuple[Tensor, Tensor]] = []

        def alias(blob: Tensor) -> Tensor:
            """Autograd would tie the blob itself to this stream, and so spoil a capture."""
            aliases.append((blob, leaf := nn.Parameter(blob.detach(), blob.requires_grad)))
            return leaf

        with torch.set_grad_enabled(index in self._backward_layers), layer.using(alias):
            tops = as_tuple(node.operation(*bottoms))
        self._recorded[index] = _Record(bottoms, tops, aliases)
        return tops

    def backward(self, start: int, end: int) -> None:
        with self._engine.current() if self._engine else nullcontext():
            for index in range(start, end - 1, -1):
                self._call("before_backward", index)
                if index in self._backward_layers:
                    self._backward_layer(index)
                self._call("after_backward", index)

    def _backward_layer(self, index: int) -> None:
        if index not in self._recorded:
            raise self.net.sequence[index].error("backward needs a forward pass through it first")
        (bottoms, tops, aliases), node = self._recorded[index], self.net.nodes[index]
        live = [
            (top, self._of[v]) for top, v in zip(tops, node.tops, strict=True) if top.requires_grad
        ]
        for bottom in bottoms:
            bottom.grad = None
        gradients = [blob.get_gradient().to(top) for top, blob in live]
        torch.autograd.backward([top for top, _ in live], gradients, retain_graph=True)
        for blob, leaf in aliases:
            if leaf.grad is not None:
                blob.grad = leaf.grad if blob.grad is None else blob.grad.add_(leaf.grad)
                leaf.grad = None
        for value, bottom in zip(node.bottoms, bottoms, strict=True):
            if bottom.grad is not None:
                self._of[value].gradient = bottom.grad

    def _call(self, event: str, index: int) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(index)


def _needs_backward(net: Net) -> tuple[set[int], set[int]]:
    """The values that get a gradient, and the layers that run backward: those under a loss."""
    if net.force_backward:
        return set(range(len(net.shapes))), set(range(len(net.nodes)))
    learning = downstream(net, lambda x: any(b.requires_grad for b in x.layer.storage), net.blocked)
    under_loss = ancestors(net, net.loss_weights, net.blocked)
    values = {value for node in learning for value in node.tops} - net.blocked
    return values, {x.layer.context.index for x in learning if under_loss.intersection(x.tops)}
