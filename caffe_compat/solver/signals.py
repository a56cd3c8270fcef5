"""Signals as requests that the solver honours between iterations."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Wrappers such as `timeout` deliver one Ctrl-C twice, and a user may press it twice by mistake.
_SAME_CTRL_C = 1.0  # seconds


@dataclass
class Requests:
    stop: bool = False
    snapshot: bool = False

    @contextmanager
    def from_signals(self, effects: dict[str, str]) -> Iterator[None]:
        """Have signals, by name, request "stop", "snapshot" or "none".

        A second Ctrl-C, after one that asked to stop, does not wait for the iteration to end.
        """
        known = {getattr(signal, n): effect for n, effect in effects.items() if hasattr(signal, n)}
        first_ctrl_c = math.inf

        def handle(number: int, _: object) -> None:
            nonlocal first_ctrl_c
            if (number, known[number]) == (signal.SIGINT, "stop"):
                first_ctrl_c = min(first_ctrl_c, now := time.monotonic())
                if now - first_ctrl_c > _SAME_CTRL_C:
                    raise KeyboardInterrupt
            if known[number] != "none":
                setattr(self, known[number], True)

        previous = {number: signal.signal(number, handle) for number in known}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
