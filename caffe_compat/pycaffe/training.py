"""The solver behind pycaffe's. Its steps are fused and captured until a script needs otherwise."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..engine.arena import Arena
from ..engine.engine import Engine
from ..engine.runner import Pass, Runner
from ..graph.graph import Node
from ..graph.net import Net
from ..layers.base import as_tuple
from ..proto.definitions import SolverDefinition
from ..rng.stream import RandomStream
from ..solver.debug import DebugRunner
from ..solver.solver import Solver
from .memo import Memo, top_will_do
from .passes import Passes


class WatchedRunner(Runner):
    """Between `begin` and `end` it runs fused passes, which note what the blobs are to show.

    The notes are in `net.seen`, which a replayed graph restores, having refilled their tensors.
    """

    def __init__(self, net: Net, engine: Engine, arena: Arena, count: int, trained: bool) -> None:
        super().__init__(net, engine, arena, count, in_view=True)
        self.passes = Passes(net, engine, arena if trained else None)
        self._store, self._gradients = self.passes.store, self.passes.gradients
        self._changed = self._store.weights if trained else self._store.volatile
        self._inner, self.call, self._running = self.call, self._watch, False
        # Caffe's next pass starts from what an in-place layer has made of an input.
        inputs = (top for x, tops in self._store.fed.items() if x.replayable for top in tops)
        last = net.last_values()
        self._never_fused = any(last[net.names[top]] != top for top in inputs)
        self._never_fused |= trained and bool(self.forced)

    def needs_layers(self) -> bool:
        """Whether the next pass must go layer by layer."""
        if self._running:  # the script has had no turn since this was last asked
            return False
        changed = any(map(self._has_new_diff, self._gradients.seeds))
        return changed or self._never_fused or bool(self.passes.callbacks)

    def _has_new_diff(self, value: int) -> bool:
        gradient, usual = self._store.blobs[value].gradient, self.net.loss_weights.get(value, 0)
        touched = gradient.lent or gradient.tensor is not None
        return touched and bool((self._gradients.diff(value) != usual).any())

    def by_layer(self, backward: bool = True) -> Pass:
        last = len(self.net.nodes) - 1
        self.passes.forward(0, last)
        loss = self.passes.loss(0, last)
        if backward:
            self.passes.backward(last, 0)
        return Pass(loss, {name: self._store[value] for name, value in self.net.outputs.items()})

    def score(self) -> Pass:
        if self.needs_layers():
            return self.by_layer(backward=False)
        self.begin()
        return super().score()

    def begin(self) -> None:
        if not self._running:
            self._store.fetch()
            for layer in self._gradients.python.values():
                layer.take_edits()
            self._store.reshape_pending, self._running = False, True

    def end(self) -> None:
        if not self._running:
            return
        store, notes, self._running = self._store, self.net.seen, False
        for (kind, key), note in notes.items():
            if kind == "data":
                store[note[0]] = note[1]
            elif kind == "memo":
                self._gradients.remember(key, note)
            elif note:
                key.set(note[1], note[0])
            else:  # no loss reached it
                key.clear()
        notes.clear()
        store.publish(self._changed)

    def _watch(self, node: Node, bottoms: list[Tensor]) -> tuple[Tensor, ...]:
        notes, memo = self.net.seen, None
        if not self._gradients.layers.isdisjoint(node.layers):
            self._gradients.remember(node, None)
            notes["memo", node] = memo = Memo(node, bottoms)
        tops = as_tuple(self._inner(node, bottoms) if self._inner else node.operation(*bottoms))
        if node.type == "Split":  # its tops are one tensor, and each has a diff of its own
            tops = tuple(top.view_as(top) for top in tops)
        if memo and top_will_do(node.layers):
            memo.bottoms = [tops[0].detach()]  # keeping both would double the blob's memory
        return tuple(map(self._note, node.tops, tops))

    def _note(self, value: int, top: Tensor) -> Tensor:
        """A blob shows its last value and the gradient of its first. Older ones are let go of."""
        notes, blob = self.net.seen, self._store.blobs[value]
        notes["data", blob] = value, top.detach()
        blob.values.tensor = None
        if value in self._gradients.written and torch.is_grad_enabled():
            notes["diff", blob.gradient] = blob.gradient.tensor = None
            if not top.requires_grad:  # an input, under force_backward
                top = top.detach().requires_grad_()
            top.register_hook(partial(_note_diff, notes, ("diff", blob.gradient), value))
        return top


def _note_diff(notes: dict[object, object], key: object, value: int, diff: Tensor | None) -> None:
    notes[key] = None if diff is None else (value, diff)


class _WatchedDebugRunner(WatchedRunner, DebugRunner):
    pass


class WatchedSolver(Solver):
    in_view = True

    def __init__(self, definition: SolverDefinition, engine: Engine, stream: RandomStream) -> None:
        self.runners: list[WatchedRunner] = []  # the train net's, and then each test net's
        self.on_start: list[Callable[[], object]] = []
        self.on_gradients_ready: list[Callable[[], object]] = []
        super().__init__(definition, engine, stream=stream)
        self.store = self.runners[0].passes.store

    def new_runner(self, net: Net, passes: int) -> Runner:
        kind = _WatchedDebugRunner if self.param.debug_info else WatchedRunner
        self.runners.append(kind(net, self.engine, self.arena, passes, net is self.net))
        return self.runners[-1]

    def train(self) -> Pass:
        runner, step = self.runners[0], self.train_step
        if not (self.on_start or self.on_gradients_ready or runner.needs_layers()):
            runner.begin()
            return super().train()
        with self.store.changing_weights():
            self.arena.gradients.zero_()
        for callback in self.on_start:
            callback()
        if runner.needs_layers():
            result = step.accumulate(runner.by_layer)
        else:
            runner.begin()
            result = step.accumulate()
            runner.end()
        for callback in self.on_gradients_ready:
            callback()
        self.apply_update()
        step.unread += 1
        return result

    def apply_update(self) -> None:
        with self.store.changing_weights():
            self.train_step.apply(self.next_rate())

    def test_all(self) -> None:
        self.show()
        self.share_weights()
        super().test_all()
        self.show()

    def share_weights(self) -> None:
        """As in Caffe, the test nets have weights of their own until this is done."""
        with self.store.changing_weights():  # so that they view this arena, as their graphs expect
            for runner in self.runners[1:]:
                runner.passes.store.share_with(self.store)

    def show(self) -> None:
        """Bring the blobs up to date with the fused passes."""
        for runner in self.runners:
            runner.end()

    def copy(self, other: "WatchedSolver") -> None:
        """Take the whole state of a solver that was built alike."""
        for ours, theirs in zip(self.runners, other.runners, strict=True):
            ours.passes.store.copy(theirs.passes.store)
        for slot, their_slot in zip(self.arena.history, other.arena.history, strict=True):
            slot.copy_(their_slot)
        self.iter, self.schedule.current_step = other.iter, other.schedule.current_step
        if self.iter:
            self.share_weights()

    def release(self) -> None:
        """These parts refer to themselves, so only a garbage collection would free them."""
        for part in self.train_step, *self.runners:
            vars(part).clear()
