"""Summing the ranks' gradients, a bucket at a time, while the backward pass goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ...graph.net import Net
from ..arena import Arena
from ..engine import Engine
from .group import UNLIMITED

# A bucket is an eighth of the gradients, within these bounds: each message has a fixed cost.
MIN_BUCKET_BYTES, MAX_BUCKET_BYTES = 2**20, 25 * 2**20


@dataclass
class _Bucket:
    gradients: Tensor  # a run of the arena's rows
    blobs: list[Tensor]
    awaited: int = 0  # how many of them the backward pass has yet to finish


class GradientSum:
    """Buckets leave in one order on every rank, from the last layer's to the first's."""

    def __init__(self, net: Net, arena: Arena, engine: Engine, overlap: bool = True) -> None:
        self.count, self._side, self._overlap = dist.get_world_size(), engine.side, overlap
        backend = "nccl" if engine.on_gpu else "gloo"
        self._group = cast(dist.ProcessGroup, dist.new_group(backend=backend, timeout=UNLIMITED))
        # NCCL connects on first use, which had better not be inside a backward pass.
        dist.all_reduce(arena.gradients.new_zeros(1), group=self._group)
        learned = [each.blob for each in net.learnables if each.blob.requires_grad]
        self._buckets = list(_buckets(arena, learned))
        self._unsent: list[_Bucket] = []
        self._sent: list[dist.Work] = []
        # A blob's accumulator runs after every layer that uses it, even a fused one that adds to
        # the arena itself and hands autograd nothing. It keeps its hook only while we hold it.
        self._accumulators = []
        for bucket in self._buckets:
            for blob in bucket.blobs:
                self._accumulators.append(node := get_gradient_edge(blob).node)
                node.register_hook(partial(self._finished, bucket))

    @contextmanager
    def around_last_pass(self) -> Iterator[None]:
        """Afterwards the arena holds the sum over the ranks."""
        for bucket in self._buckets:
            bucket.awaited = len(bucket.blobs)
        self._unsent = self._buckets.copy()
        yield
        while self._unsent:  # a blob that no loss reaches holds up its bucket and the later ones
            self._send_next()
        for work in self._sent:
            work.wait()  # on a GPU, it is the stream that waits
        self._sent.clear()
        self._side.join()

    def _finished(self, bucket: _Bucket, *_: object) -> None:
        bucket.awaited -= 1
        while self._overlap and self._unsent and not self._unsent[0].awaited:
            self._send_next()

    def _send_next(self) -> None:
        # From the side stream, which follows the main one and has the fused layers' gradients.
        gradients = self._unsent.pop(0).gradients
        send = partial(dist.all_reduce, gradients, group=self._group, async_op=True)
        self._sent.append(self._side.run(send))


def _buckets(arena: Arena, blobs: list[Tensor]) -> Iterator[_Bucket]:
    wanted = min(max(sum(blob.nbytes for blob in blobs) // 8, MIN_BUCKET_BYTES), MAX_BUCKET_BYTES)
    taken: list[Tensor] = []
    for blob in reversed(blobs):
        taken.append(blob)
        gradients = arena.gradients[arena.rows(blob).start : arena.rows(taken[0]).stop]
        if gradients.nbytes >= wanted or blob is blobs[0]:
            yield _Bucket(gradients, taken)
            taken = []
