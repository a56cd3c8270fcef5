"""Batches in Caffe's order, from records held on the device or streamed from disk.

A feed refills the same tensors for every batch, so that a captured graph can read them.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ..proto.binary import describe
from ..proto.schema import Datum
from ..rng.stream import RandomStream
from .database import Database
from .records import Record, Records, ahead
from .transform import COLUMN, ROW, Batch, Transform

_RECORDS_AT_ONCE = 1 << 14


@dataclass
class Position:
    """All that decides a data layer's further batches."""

    seed: int = 0
    records_read: int = 0
    order_seed: int = 0
    skipped: int = 0  # records passed over at the start


class Feed:
    def __init__(
        self, source: Records, transform: Transform, batch_size: int, prefetch: int, shuffled: bool
    ) -> None:
        self.source, self.transform = source, transform
        self.batch_size, self.prefetch, self.shuffled = batch_size, prefetch, shuffled
        record = next(source.records())
        first, _ = self._decode(record)
        self.shape = (batch_size, *transform.output_shape(first.shape))
        self._record_shape, self._dtype, self._record_bytes = first.shape, first.dtype, first.nbytes
        self._encoded = not isinstance(source, Database) or Datum.FromString(record[1]).encoded

    @property
    def resident_bytes(self) -> int:
        return self.source.size * self._record_bytes

    def batches(
        self, start: Position, device: torch.device, resident: bool, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        stream, first = RandomStream(start.seed), start.skipped + rank + start.records_read * ranks
        stream.skip(start.records_read * self.transform.words_per_image)
        order = islice(self._order(start.order_seed, first), 0, None, ranks)
        if whole := resident and self._load(device):
            return self._resident(whole, order, stream)
        in_turn = islice(self.source.records(first), 0, None, ranks)
        records = self.source.pick(order) if self.shuffled else in_turn
        return self._streamed(records, stream, device)

    def _order(self, seed: int, first: int) -> Iterator[int]:
        """The records' numbers from the `first` read on. An epoch shuffles the order before it."""
        stream, (epochs, first) = RandomStream(seed), divmod(first, self.source.size)
        order = list(range(self.source.size))
        for epoch in count(0 if self.shuffled else epochs):
            if self.shuffled:
                stream.shuffle(order)
            if epoch >= epochs:
                yield from order[first if epoch == epochs else 0 :]

    def _load(self, device: torch.device) -> Batch | None:
        """All the records, or None if they turn out not to be alike."""
        size, records = self.source.size, self.source.records()
        dtype = torch.uint8 if self._dtype == np.uint8 else torch.float32
        images = torch.empty(size, *self._record_shape, dtype=dtype, device=device)
        labels = torch.empty(size, dtype=torch.float32, device=device)
        step = max(1, 2**26 * size // self.resident_bytes)
        with ThreadPoolExecutor() as pool:
            for start in range(0, size, step):
                chunk = list(islice(records, min(step, size - start)))
                arrays, numbers = self._decode_all(chunk, pool)
                if any((a.shape, a.dtype) != (self._record_shape, self._dtype) for a in arrays):
                    return None
                images[start : start + step] = torch.from_numpy(np.stack(arrays))
                labels[start : start + step] = torch.from_numpy(numbers)
        plan = torch.zeros(self.batch_size, 4, dtype=torch.int32, device=device)
        return Batch(images, labels, plan, cropped=False)

    def _resident(
        self, whole: Batch, order: Iterator[int], stream: RandomStream
    ) -> Iterator[Batch]:
        planned = max(1, _RECORDS_AT_ONCE // self.batch_size) * self.batch_size
        device, size = whole.plan.device, np.array(self._record_shape[1:])
        while True:
            plans = staged(
                self.transform.plan(stream, np.fromiter(order, int, planned), size), device
            )
            for plan in plans.to(device, non_blocking=True).split(self.batch_size):
                whole.plan.copy_(plan)
                yield whole

    def _streamed(
        self, records: Iterator[Record], stream: RandomStream, device: torch.device
    ) -> Iterator[Batch]:
        # One reader keeps records and random draws in order; it shares out the decoding.
        decoders, batch = ThreadPoolExecutor(), None

        def read() -> list[Tensor]:
            arrays = self._assemble(list(islice(records, self.batch_size)), stream, decoders)
            return [staged(array, device) for array in arrays]

        for images, labels, plan in ahead(read, self.prefetch):
            if not batch or _kind(batch.images) != _kind(images):
                empty = (torch.empty_like(part, device=device) for part in (images, labels, plan))
                batch = Batch(next(empty), next(empty), next(empty), cropped=True)
            batch.images.copy_(images, non_blocking=True)
            batch.labels.copy_(labels, non_blocking=True)
            batch.plan.copy_(plan, non_blocking=True)
            yield batch

    def _assemble(
        self, records: list[Record], stream: RandomStream, pool: ThreadPoolExecutor
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        images, labels = self._decode_all(records, pool)
        sizes = np.array([image.shape[1:] for image in images])
        plan = self.transform.plan(stream, np.arange(len(images)), sizes)
        if crop := self.transform.crop:
            corners = zip(images, plan[:, ROW].tolist(), plan[:, COLUMN].tolist(), strict=True)
            images = [image[:, y : y + crop, x : x + crop] for image, y, x in corners]
        for (key, _), image in zip(records, images, strict=True):
            if image.shape != images[0].shape:
                shapes = f"{describe(image.shape)}, in a batch of {describe(images[0].shape)}"
                raise self.source.error(key, f"it is {shapes}")
        stacked = np.empty((len(images), *images[0].shape), np.result_type(*images))
        return np.stack(images, out=stacked), labels, plan

    def _decode_all(
        self, records: list[Record], pool: ThreadPoolExecutor
    ) -> tuple[list[np.ndarray], np.ndarray]:
        # Threads pay only for image files, which OpenCV decodes without the GIL.
        decoded = list((pool.map if self._encoded else map)(self._decode, records))
        return [image for image, _ in decoded], np.array([n for _, n in decoded], np.float32)

    def _decode(self, record: Record) -> tuple[np.ndarray, int]:
        try:
            image, label = self.source.decode(record, self.transform.colour)
            self.transform.output_shape(image.shape)
        except ValueError as cause:
            raise self.source.error(record[0], str(cause)) from None
        return image, label


def _kind(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """The array in memory from which a copy to the device need not be waited for."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory()
