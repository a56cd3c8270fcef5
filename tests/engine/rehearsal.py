"""The GPU path on a CPU: Triton's kernels under its interpreter, and graphs that are recorded.

A capture records every torch operation and kernel launch, and then undoes them, since a real one
runs nothing. A replay repeats the record on the same memory, with none of the package's Python.
What a real capture would refuse, or a GPU get wrong, is a `Refused`.
"""

import contextlib
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from caffe_compat.engine import streams
from caffe_compat.engine.engine import Engine
from caffe_compat.rng.noise import Noise

aten = torch.ops.aten


class Refused(BaseException):
    """Not an Exception, which the engine would take as a reason to fall back."""


def _waits_for_the_device(function, args):
    if function in (aten.index.Tensor, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    tags = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
    # lift_fresh is a tensor made from the host's values.
    return function is aten.lift_fresh.default or any(tag in function.tags for tag in tags)


def _detached(tree):
    return tree_map(lambda x: x.data if isinstance(x, torch.Tensor) else x, tree)


class Graph(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card, self.launches, self.before = card, [], {}

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which spares its slow import

    def keep(self, tensors):
        for tensor in tensors:
            if (
                isinstance(tensor, torch.Tensor)
                and (storage := tensor.untyped_storage()).data_ptr() not in self.before
            ):
                with _disable_current_modes():
                    self.before[storage.data_ptr()] = storage, storage.clone()

    def __torch_dispatch__(self, function, types, args=(), options=None):
        options = options or {}
        if _waits_for_the_device(function, args):
            raise Refused(f"{function} involves the host during a capture")
        if function.namespace == "c10d":
            raise Refused("an exchange between ranks was captured, which all would have to do")
        if function is aten.avg_pool2d_backward.default and any(args[4]):
            raise Refused("torch 2.11 gets a padded channels-last avg_pool2d_backward wrong")
        if function._schema.is_mutable:
            self.keep(tree_leaves((args, options)))
        result = function(*args, **options)
        if not function.is_view and "empty" not in function.__name__:
            args, options, targets = _detached((args, options, tree_leaves(result)))

            def launch():
                for target, new in zip(
                    targets, tree_leaves(function(*args, **options)), strict=True
                ):
                    if target is not None and target.data_ptr() != new.data_ptr():
                        target.copy_(new)

            self.launches.append(launch)
        return result

    def replay(self):
        self.card.replays += 1
        with torch.no_grad():
            for launch in self.launches:
                launch()


class Stream:
    def __init__(self, card):
        self.card = card

    def wait_stream(self, other):
        if self.card.capturing:
            self.card.forked.discard(other)
            if self is not self.card.capture_stream:
                self.card.forked.add(self)

    def wait_event(self, event):
        if event.replay != self.card.replays:
            raise Refused("a stream waited for an event that the latest replay did not record")
        self.card.events_awaited += 1

    def record_event(self):
        self.card.queued += 1
        return self

    def synchronize(self):
        self.card.queued -= 1


class Event:
    """One that a graph records, for streams outside it."""

    def __init__(self, card, external):
        assert external
        self.card, self.replay = card, None

    def record(self):
        self.card.capturing.launches.append(lambda: setattr(self, "replay", self.card.replays))


class Card(threading.local):
    """What the engine uses of torch.cuda. As there, a new thread has no device chosen."""

    def __init__(self):
        self.active, self.chosen = (
            Stream(self),
            threading.current_thread() is threading.main_thread(),
        )
        self.capturing, self.capture_stream, self.forked = None, None, set()
        self.captures = self.replays = self.queued = self.events_awaited = 0

    @contextlib.contextmanager
    def _setting(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    def stream(self, stream):
        return self._setting("active", stream)

    def device(self, device):
        return self._setting("chosen", True)

    @contextlib.contextmanager
    def graph(self, graph, stream, capture_error_mode):
        self.capture_stream = stream
        try:
            with self.stream(stream), self._setting("capturing", graph), graph:
                yield
        finally:
            for storage, before in graph.before.values():
                storage.copy_(before)
            if self.forked:
                raise Refused("a capture ended with work on another stream")
        self.captures += 1


def rehearse(monkeypatch, kernels=True):
    """From now on, engines take the CPU for a GPU. Returns the card, which counts what it does."""
    card, set_up = Card(), Engine.__init__

    def on_the_card(engine, *args, **options):
        set_up(engine, *args, **options)
        if engine.tuned:
            engine.on_gpu, engine.graphs, engine.kernels, engine.onednn = True, True, kernels, False
            engine.side = streams.SideStream(enabled=True)

    for name, fake in {
        "Stream": lambda *_, **__: Stream(card),
        "CUDAGraph": lambda: Graph(card),
        "Event": lambda external: Event(card, external),
        "is_current_stream_capturing": lambda: card.capturing is not None,
        "current_stream": lambda: card.active,
        "current_device": lambda: 0,
        "get_device_name": lambda _: "a rehearsed GPU",
        "synchronize": lambda _: None,
        **{name: getattr(card, name) for name in ("stream", "device", "graph")},
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(Engine, "__init__", on_the_card)
    monkeypatch.setattr(Noise, "counted", True)
    monkeypatch.setattr(streams, "_capture_stream", lambda _, stream=Stream(card): stream)  # noqa: B008
    monkeypatch.setattr(streams.gc, "collect", lambda: 0)
    # The GPU path gives the library any geometry, which oneDNN cannot be trusted with.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    if kernels:
        _record_kernels(monkeypatch, card)
    return card


def _record_kernels(monkeypatch, card):
    from triton.runtime.interpreter import InterpretedFunction

    interpret = InterpretedFunction.run

    def run(kernel, *args, **options):
        if not card.chosen:
            raise Refused("a kernel was launched on whichever device this thread began with")
        with _disable_current_modes():
            args, options = (
                _detached(args),
                {k: _detached(v) if isinstance(v, torch.Tensor) else v for k, v in options.items()},
            )
            if card.capturing:
                card.capturing.launches.append(lambda: interpret(kernel, *args, **options))
            else:
                interpret(kernel, *args, **options)

    monkeypatch.setattr(InterpretedFunction, "run", run)
