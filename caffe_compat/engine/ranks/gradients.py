"""Summing the ranks' gradients, a bucket at a time, while the backward pass goes on.

No sum is part of a CUDA graph. NCCL would then need every rank to capture and replay alike, and it
can hang on closing while such a graph lives. A graph only records an event as each bucket is
finished, and the host queues the sums behind those events while the graph runs. So every rank
makes the same calls, whether it replays its passes or has fallen back.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ...graph.net import Net
from ..arena import Arena
from ..engine import Engine
from .group import UNLIMITED

_T = TypeVar("_T")

# A bucket is an eighth of the gradients, within these bounds: each message has a fixed cost.
MIN_BUCKET_BYTES, MAX_BUCKET_BYTES = 2**20, 25 * 2**20


@dataclass
class _Bucket:
    gradients: Tensor  # a run of the arena's rows
    blobs: list[Tensor]
    awaited: int = 0  # how many of them the backward pass has yet to finish
    finished: torch.cuda.Event | None = None  # made by the first capture, and kept for its graph
    marked: bool = False  # whether the pass is a graph that records `finished`


class GradientSum:
    """Buckets leave in one order on every rank, from the last layer's to the first's."""

    def __init__(self, net: Net, arena: Arena, engine: Engine, overlap: bool = True) -> None:
        self.count, self._engine, self._overlap = dist.get_world_size(), engine, overlap
        backend = "nccl" if arena.gradients.is_cuda else "gloo"
        self._group = cast(dist.ProcessGroup, dist.new_group(backend=backend, timeout=UNLIMITED))
        # NCCL connects on first use, which had better not be inside a backward pass.
        dist.all_reduce(arena.gradients.new_zeros(1), group=self._group)
        learned = [each.blob for each in net.learnables if each.blob.requires_grad]
        self._buckets = list(_buckets(arena, learned))
        self._unsent: list[_Bucket] = []
        self._sent: list[dist.Work] = []

    def watch(self, one_pass: Callable[[], _T]) -> _T:
        """Make or capture a forward and backward pass, heeding when each bucket is finished."""
        capturing = self._engine.graphs and torch.cuda.is_current_stream_capturing()
        # A blob's accumulator runs after every layer that uses it, even a fused one that adds to
        # the arena itself and hands autograd nothing. It keeps its hook only while we hold it, and
        # belongs to the stream on which it was made, so each pass has its own.
        accumulators = []
        with ExitStack() as hooks:
            for bucket in self._buckets if self._overlap else ():
                bucket.awaited, bucket.marked = len(bucket.blobs), False
                hook = partial(self._blob_finished, bucket, capturing)
                for blob in bucket.blobs:
                    accumulators.append(node := get_gradient_edge(blob).node)
                    hooks.enter_context(node.register_hook(hook))
            return one_pass()

    @contextmanager
    def around_last_pass(self) -> Iterator[None]:
        """Afterwards the arena holds the sum over the ranks."""
        self._unsent = self._buckets.copy()
        yield
        # After a replay, that is all of them. Otherwise a blob that no loss reaches has held up
        # its bucket and the later ones.
        while self._unsent:
            self._send_next()
        for work in self._sent:
            work.wait()  # on a GPU, it is the stream that waits
        self._sent.clear()
        self._engine.side.join()

    def _blob_finished(self, bucket: _Bucket, capturing: bool, *_: object) -> None:
        bucket.awaited -= 1
        if not capturing:
            while self._unsent and not self._unsent[0].awaited:
                self._send_next()
        elif not bucket.awaited:
            bucket.finished = bucket.finished or torch.cuda.Event(external=True)
            self._engine.side.run(bucket.finished.record)
            bucket.marked = True

    def _send_next(self) -> None:
        # From the side stream, which follows the main one and has the fused layers' gradients.
        bucket = self._unsent.pop(0)
        send = partial(dist.all_reduce, bucket.gradients, group=self._group, async_op=True)
        self._sent.append(self._engine.side.run(send, bucket.finished if bucket.marked else None))


def _buckets(arena: Arena, blobs: list[Tensor]) -> Iterator[_Bucket]:
    wanted = min(max(sum(blob.nbytes for blob in blobs) // 8, MIN_BUCKET_BYTES), MAX_BUCKET_BYTES)
    taken: list[Tensor] = []
    for blob in reversed(blobs):
        taken.append(blob)
        gradients = arena.gradients[arena.rows(blob).start : arena.rows(taken[0]).stop]
        if gradients.nbytes >= wanted or blob is blobs[0]:
            yield _Bucket(gradients, taken)
            taken = []
