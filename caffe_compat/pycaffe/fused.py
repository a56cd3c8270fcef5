"""Whole forward passes of a net that needs no backward."""

from dataclasses import replace
from functools import partial

import torch

from ..engine.cpu.recording import is_replayable
from ..engine.cpu.scoring import Planned
from ..engine.engine import Engine
from ..engine.fusion import fuse
from ..graph.executor import execute
from ..graph.graph import Graph, Node, Values
from ..graph.net import Net
from ..layers.base import Layer
from ..layers.python import Python
from ..proto.binary import Shape
from .hidden import Hidden
from .store import Store


class FusedForward:
    """The first pass keeps every blob. Later ones keep only those that the program has read,
    which lets more layers fuse and keeps the rest in the cache. Reading any other works it out.
    """

    def __init__(self, store: Store, engine: Engine, may_hide: bool) -> None:
        self._store, self._engine, self._hidden = store, engine, Hidden(store.net, engine)
        self._last = {blob: value for value, blob in enumerate(store.blobs)}
        self._prepared = [x for x in store.net.sequence if type(x).prepare is not Layer.prepare]
        self._sources = [layer for layer in store.net.sequence if not layer.param.bottom]
        self._graph: Graph | None = None
        # A Python layer may look at any blob in the middle of a pass.
        self._is_watched = any(isinstance(layer, Python) for layer in store.net.sequence)
        # A GPU's fused nodes also take in pooling, so the shapes within them would be unknown.
        self._may_hide, self._hides = may_hide and not (engine.kernels or self._is_watched), False
        self._plan()

    def __call__(self) -> None:
        store, hidden = self._store, self._hidden
        was_hiding, store.hidden = store.hidden is not None, None
        store.fetch()
        hides = self._may_hide and not store.shares_weights and bool(self._shapes)
        if hides != self._hides or hidden.worked_out is not None:
            self._hides, hidden.worked_out = hides, None
            self._plan()
        for layer in self._prepared:
            layer.prepare()
        values = self._pass((store.edits, [layer.moves for layer in self._sources]))
        for value, tensor in values.items():
            store[value] = tensor
        store.hidden = hidden if self._deferred else None
        if not (was_hiding and values is hidden.kept):  # a replay refills the same tensors
            hidden.kept = values
            for value, like, work_out in self._deferred:
                store.fit(value, self._shapes[like])
                if value not in store.aliases:
                    store.blobs[value].values.defer(work_out, value)
        store.publish(store.volatile)

    def _plan(self) -> None:
        net, kept = self._store.net, self._to_keep()
        graph = net.changed(net.nodes, outputs={str(value): value for value in kept})
        self._graph = graph = _reusing(self._graph, fuse(graph, self._engine, None))
        self._shapes: dict[int, Shape] = {}
        shown = self._store if self._is_watched else None
        run = partial(_run, net, graph, self._engine, self._shapes, shown)
        self._pass = Planned(run, net, self._engine)
        self._deferred = [
            (value, _next_made(graph, value), partial(self._hidden.tensor, value))
            for value in sorted(set(self._last.values()) - kept)
        ]

    def _to_keep(self) -> set[int]:
        store, last = self._store, self._last
        if not self._hides:
            return {*last.values(), *store.net.results}
        kept = store.net.results | {value for blob, value in last.items() if blob.values.asked}
        kept.update(top for node in store.net.nodes if not self._repeats(node) for top in node.tops)
        for value in reversed(range(len(store.blobs))):
            if value in kept:
                kept.add(last[store.blobs[value]])
                kept.update([last[store.aliases[value]]] if value in store.aliases else [])
        return kept

    def _repeats(self, node: Node) -> bool:
        """Whether running it again would give the same, and change nothing."""
        layer = node.layer
        has_state = type(layer).carried is not Layer.carried or any(
            param.weight.is_volatile for param in self._store.params[layer]
        )
        is_random = layer.has_modes and layer.op_training
        return bool(node.bottoms) and is_replayable(layer) and not (has_state or is_random)


@torch.no_grad()
def _run(
    net: Net, graph: Graph, engine: Engine, shapes: dict[int, Shape], store: Store | None
) -> Values:
    """The graph's results. It notes the shape of every top, and works in `store` if given one."""
    values = store or Values()

    def note(node: Node) -> None:
        shapes.update((top, values[top].shape) for top in node.tops)

    net.noise.tick()
    with engine.forward_context(steady_shapes=False):
        execute(graph, values, after=note)
    engine.side.join()
    return {} if isinstance(values, Store) else values


def _next_made(graph: Graph, value: int) -> int:
    """A value within a fused node has the shape of that node's top."""
    return next(each for each in range(value, len(graph.names)) if each in graph.producers)


def _reusing(old: Graph | None, new: Graph) -> Graph:
    """With the old one's operations for the same layers, whose weights are packed already."""
    known = {node.layers: node.operation for node in old.nodes} if old else {}
    return new.changed(replace(x, operation=known.get(x.layers, x.operation)) for x in new.nodes)
