"""Solvers on one machine that a script has started, and that meet in a file.

They have a group of their own, which leaves torch's default one to the script.
"""

from typing import Any

import torch.distributed as dist
from torch import Tensor

from ...errors import CaffeError, summary
from ..engine import Engine
from .group import UNLIMITED
from .member import JOIN_TIMEOUT


class Peers:
    def __init__(self, path: str, rank: int, count: int, engine: Engine) -> None:
        if not 0 <= rank < count:
            raise CaffeError(f"solver_rank is {rank}, but solver_count is {count}")
        self._count, store = count, dist.FileStore(path, count)
        store.set_timeout(JOIN_TIMEOUT)
        try:
            store.set(f"ready {rank}", "")
            store.wait([f"ready {other}" for other in range(count)], JOIN_TIMEOUT)
            self._group = _new_group(store, rank, count, engine.device.type)
        except RuntimeError as error:
            cause = f"rank {rank} of {count} could not join the others: {summary(error)}"
            raise CaffeError(cause) from None

    def copy_from_root(self, buffer: Tensor) -> None:
        self._group.broadcast(buffer, 0).wait()

    def average(self, buffer: Tensor) -> None:
        self._group.allreduce(buffer).wait()
        buffer.div_(self._count)


def _new_group(store: dist.Store, rank: int, count: int, device: str) -> Any:
    backends: Any = dist
    if device == "cuda" and dist.is_nccl_available():
        return backends.ProcessGroupNCCL(store, rank, count)
    gloo = backends.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device(hostname="127.0.0.1")], UNLIMITED
    return gloo(store, rank, count, options)
