"""Passes without gradients, which a CPU plans once and then replays."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ...graph.net import Net
from ..engine import Engine
from .recording import Recorded, suits_recording

_T = TypeVar("_T")


class Planned(Generic[_T]):
    """A recording holds folded weights and the sources' buffers, so it lasts until one changes."""

    def __init__(self, whole_pass: Callable[[], _T], net: Net, engine: Engine) -> None:
        self._recorded, self._suits = Recorded(whole_pass, net.seen), suits_recording(net, engine)
        self._sources = [layer for layer in net.sequence if not layer.param.bottom]
        self._stamp: object = None

    def __call__(self, edits: int) -> _T:
        """`edits` is a number that changes whenever the net's weights do."""
        stamp = edits, [layer.moves for layer in self._sources]
        is_same, self._stamp = stamp == self._stamp, stamp
        return self._recorded(self._suits and is_same)
