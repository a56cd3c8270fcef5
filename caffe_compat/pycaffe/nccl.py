"""pycaffe's NCCL, which joins solvers that the script has started, one for each device."""

import os
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.ranks.peers import Peers
from . import session

if TYPE_CHECKING:
    from .solver import Solver


class NCCL:
    def __init__(self, solver: "Solver", uid: bytes | str) -> None:
        """Waits for the other `solver_count` - 1 solvers that were given this uid."""
        self._store, self._arena = solver._core.store, solver._core.arena
        place = session.solver_rank(), session.solver_count()
        self._peers = Peers(os.fsdecode(uid), *place, solver._core.engine)

    @staticmethod
    def new_uid() -> bytes:
        """The name of a file in which the solvers will meet."""
        return os.fsencode(Path(tempfile.gettempdir(), f"caffe-ranks-{uuid.uuid4().hex}"))

    def bcast(self) -> None:
        """Give every solver the weights of rank 0."""
        with self._store.changing_weights():
            self._peers.copy_from_root(self._arena.weights)
            self._arena.refresh()

    def average_gradients(self) -> None:
        with self._store.changing_weights():
            self._peers.average(self._arena.gradients)
