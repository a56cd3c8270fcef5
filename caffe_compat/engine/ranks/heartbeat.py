"""How the ranks learn that one of them has failed or died, whatever each is doing."""

import os
import sys
import threading
from datetime import timedelta
from typing import cast

import torch.distributed as dist

INTERVAL = 1.0  # seconds between beats
GRACE = 30.0  # seconds that a rank has to exit after a fault, before it is ended

LOST = "another rank has died or cannot be reached"


class Heartbeat:
    """A thread in each rank, which tells the others every second how that rank is doing.

    So the ranks' own exchanges need no time limit, and may wait out the longest test.
    """

    def __init__(self, silence: timedelta) -> None:
        """A rank that says nothing for this long is taken for dead."""
        self.fault = ""  # why the run cannot go on
        self.failed: int | None = None  # the rank that reported it, if one lived to
        self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=silence))
        self._outcome: str | None = None
        self._ending, self._ended, self._left = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def end(self, error: str = "") -> None:
        """Report how this rank ended, and wait until all have ended or one has failed."""
        self._outcome = error
        self._ending.set()
        self._ended.wait()

    def close(self) -> None:
        self._left.set()
        self._thread.join()

    def _watch(self) -> None:
        try:
            self._beat()
        except RuntimeError:
            self.fault = LOST
        self._ended.set()
        # The main thread may be stuck for ever, waiting for a GPU or a machine that is gone.
        if not self._left.wait(GRACE):
            print(f"error: {self.fault or LOST}", file=sys.stderr, flush=True)
            os._exit(1)

    def _beat(self) -> None:
        outcomes: list[str | None] = [None] * dist.get_world_size()
        while None in outcomes and not any(outcomes):
            self._ending.wait(INTERVAL)
            dist.all_gather_object(outcomes, self._outcome, self._group)
        self.failed = next((rank for rank, error in enumerate(outcomes) if error), None)
        if self.failed is not None:
            self.fault = f"rank {self.failed} has stopped:\n{outcomes[self.failed]}"
