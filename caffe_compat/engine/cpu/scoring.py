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
        self._stamp: object = None

    def __call__(self, stamp: object) -> _T:
        """`stamp` differs from the last whenever a weight has changed or a buffer has moved."""
        is_same, self._stamp = stamp == self._stamp, stamp
        return self._recorded(self._suits and is_same)
