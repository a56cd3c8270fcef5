"""Small exchanges between ranks. They go through gloo, on the CPU, so none waits for a GPU."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ...errors import CaffeError
from .heartbeat import Heartbeat

_T = TypeVar("_T")

UNLIMITED = timedelta(days=20)  # as a timeout, which must fit 32 bits of milliseconds


class Ranks:
    """The processes of a run. This base class is for a run of one process."""

    rank, count = 0, 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def check(self) -> None:
        """Raise if another rank has failed. Unlike the rest, one rank may call it alone."""

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any rank."""
        return list(flags)

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value."""
        return [value]

    def copy_from_root(self, buffer: Tensor) -> None:
        """Make a buffer, on any device, equal to rank 0's."""

    def require_same(self, facts: Mapping[str, object]) -> None:
        first, *others = self.gather(facts)
        for rank, theirs in enumerate(others, 1):
            if differing := [name for name in first if first[name] != theirs.get(name)]:
                raise CaffeError(
                    f"ranks 0 and {rank} differ in {', '.join(differing)}. "
                    "Give every machine the same files and flags"
                )


ALONE = Ranks()


class Joined(Ranks):
    """Several ranks. Each must make the same calls in the same order."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self.rank, self.count, self._heartbeat = dist.get_rank(), dist.get_world_size(), heartbeat
        self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=UNLIMITED))

    def check(self) -> None:
        if self._heartbeat.fault:
            raise CaffeError(self._heartbeat.fault)

    def any(self, *flags: bool) -> list[bool]:
        counts = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(counts, group=self._group)
        return counts.bool().tolist()

    def gather(self, value: _T) -> list[_T]:
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, self._group)
        return values

    def copy_from_root(self, buffer: Tensor) -> None:
        on_host = buffer.cpu()
        dist.broadcast(on_host, 0, self._group)
        buffer.copy_(on_host)
