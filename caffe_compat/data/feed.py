"""Batches in Caffe's order, from records held on the device or streamed from disk.

A feed refills the same tensors for every batch, so that a captured graph can read them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ..rng.stream import Twister
from .reader import Reader, decoders, staged
from .records import Key, Records, ahead
from .transform import Batch, Transform

_RECORDS_AT_ONCE = 1 << 14
_BYTES_AT_ONCE = 1 << 24


@dataclass
class Position:
    """All that decides a data layer's further batches."""

    seed: int = 0  # of the crops and mirrors
    records_read: int = 0
    order_seed: int = 0
    skipped: int = 0  # records passed over at the start

    def stream(self, words_per_record: int) -> Twister:
        """The random words from here on."""
        stream = Twister(self.seed)
        stream.skip(self.records_read * words_per_record)
        return stream


def record_order(size: int, shuffled: bool, seed: int, first: int) -> Iterator[int]:
    """The numbers of the records, from the `first` read on. Each epoch shuffles the last order."""
    stream, order = Twister(seed), list(range(size))
    epochs, first = divmod(first, size)
    for epoch in count(0 if shuffled else epochs):
        if shuffled:
            stream.shuffle(order)
        if epoch >= epochs:
            yield from order[first if epoch == epochs else 0 :]


class Feed:
    def __init__(
        self,
        source: Records,
        transform: Transform,
        batch_size: int,
        prefetch: int,
        shuffled: bool,
        start: Position | None = None,
    ) -> None:
        """Its shape is that of the first record from `start`, or else of the very first."""
        self.source, self.transform = source, transform
        self.batch_size, self.prefetch, self.shuffled = batch_size, prefetch, shuffled
        keys = self._keys(start.order_seed, start.skipped) if start else source.keys()
        self._reader = Reader(source, transform, next(keys))
        self.shape = (batch_size, *self._reader.output_shape)

    @property
    def resident_bytes(self) -> int:
        return self.source.size * self._reader.record_bytes

    def batches(
        self, start: Position, device: torch.device, resident: bool, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        stream = start.stream(self.transform.words_per_image)
        first = start.skipped + rank + start.records_read * ranks
        if whole := resident and self._load(device):
            order = record_order(self.source.size, self.shuffled, start.order_seed, first)
            return self._resident(whole, islice(order, 0, None, ranks), stream)
        keys = self._keys(start.order_seed, first)
        return self._streamed(islice(keys, 0, None, ranks), stream, device)

    def _keys(self, seed: int, first: int) -> Iterator[Key]:
        if self.shuffled:
            return self.source.pick(record_order(self.source.size, True, seed, first))
        return self.source.keys(first)

    def _load(self, device: torch.device) -> Batch | None:
        """All the records, or None if they turn out not to be alike."""
        size, keys = self.source.size, self.source.keys()
        dtype = torch.uint8 if self._reader.dtype == np.uint8 else torch.float32
        images = torch.empty(size, *self._reader.record_shape, dtype=dtype, device=device)
        labels = torch.empty(size, dtype=torch.float32, device=device)
        step = min(size, max(1, _BYTES_AT_ONCE // self._reader.record_bytes))
        buffer = np.empty((step, *self._reader.record_shape), self._reader.dtype)
        with decoders() as pool:
            for start in range(0, size, step):
                part = buffer[: size - start]
                numbers = self._reader.read_whole(list(islice(keys, len(part))), part, pool)
                if numbers is None:
                    return None
                images[start : start + step] = torch.from_numpy(part)
                labels[start : start + step] = torch.from_numpy(numbers)
        plan = torch.zeros(self.batch_size, 4, dtype=torch.int32, device=device)
        return Batch(images, labels, plan, cropped=False)

    def _resident(self, whole: Batch, order: Iterator[int], stream: Twister) -> Iterator[Batch]:
        planned = max(1, _RECORDS_AT_ONCE // self.batch_size) * self.batch_size
        device, size = whole.plan.device, np.array(self._reader.record_shape[1:])
        while True:
            words, indices = self.transform.draw(stream, planned), np.fromiter(order, int, planned)
            plans = staged(self.transform.plan(words, indices, size), device)
            for plan in plans.to(device, non_blocking=True).split(self.batch_size):
                whole.plan.copy_(plan)
                yield whole

    def _streamed(
        self, keys: Iterator[Key], stream: Twister, device: torch.device
    ) -> Iterator[Batch]:
        # One reader keeps records and random draws in order; it shares out the decoding.
        pool, batch = decoders(), None

        def read() -> tuple[Tensor, Tensor, Tensor]:
            words = self.transform.draw(stream, self.batch_size)
            return self._reader.read_cropped(list(islice(keys, len(words))), words, device, pool)

        for images, labels, plan in ahead(read, self.prefetch):
            if not batch or _kind(batch.images) != _kind(images):
                empty = (torch.empty_like(part, device=device) for part in (images, labels, plan))
                batch = Batch(next(empty), next(empty), next(empty), cropped=True)
            batch.images.copy_(images, non_blocking=True)
            batch.labels.copy_(labels, non_blocking=True)
            batch.plan.copy_(plan, non_blocking=True)
            yield batch


def _kind(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype
