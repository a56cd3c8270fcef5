"""Records as stacks of images, by the quickest way that their form allows."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ..proto.binary import describe
from ..proto.schema import Datum
from .backends import Database
from .datum import RawLayout
from .records import Key, Record, Records
from .transform import PLAN_CORNER, Transform

_DECODERS = min(os.cpu_count() or 1, 32)


class Reader:
    """Reads records of any shape and form, but fastest those like the one under `first`."""

    def __init__(self, source: Records, transform: Transform, first: Key) -> None:
        self.source, self.transform = source, transform
        self._decode = partial(decode_record, source, transform)
        (record,) = source.fetch([first])
        image, _ = self._decode(record)
        self.record_shape, self.dtype, self.record_bytes = image.shape, image.dtype, image.nbytes
        self.output_shape = transform.output_shape(image.shape)
        self._encoded = not isinstance(source, Database) or Datum.FromString(record[1]).encoded
        is_raw = not self._encoded and image.dtype == np.uint8
        self._layout = RawLayout(image.shape) if is_raw else None

    def read_whole(
        self, keys: Sequence[Key], out: np.ndarray, pool: ThreadPoolExecutor
    ) -> np.ndarray | None:
        """Fill `out` with records and return their labels, or None if one does not fit."""
        corners = np.zeros((len(keys), 2), int)
        labels = self._copy_raw(keys, corners, out, pool)
        if labels is None:
            images, labels = self._decode_all(self.source.fetch(keys), pool)
            if any((x.shape, x.dtype) != (self.record_shape, self.dtype) for x in images):
                return None
            np.stack(images, out=out)
        return labels

    def read_cropped(
        self, keys: Sequence[Key], words: np.ndarray, device: torch.device, pool: ThreadPoolExecutor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A batch's images, labels and plan, staged for the device."""
        raw = self._crop_raw(keys, words, device, pool) if self._layout else None
        images, labels, plan = raw or self._crop_decoded(keys, words, device, pool)
        return images, staged(labels, device), staged(plan, device)

    def _crop_raw(
        self, keys: Sequence[Key], words: np.ndarray, device: torch.device, pool: ThreadPoolExecutor
    ) -> tuple[Tensor, np.ndarray, np.ndarray] | None:
        """With one copy, from the database's own memory to where the device will read it."""
        plan = self.transform.plan(words, np.arange(len(keys)), np.array(self.record_shape[1:]))
        images = _staging((len(keys), *self.output_shape), torch.uint8, device)
        labels = self._copy_raw(keys, plan[:, PLAN_CORNER], images.numpy(), pool)
        return None if labels is None else (images, labels, plan)

    def _copy_raw(
        self, keys: Sequence[Key], corners: np.ndarray, out: np.ndarray, pool: ThreadPoolExecutor
    ) -> np.ndarray | None:
        if not self._layout or not isinstance(self.source, Database):
            return None
        return self.source.copy_raw(keys, self._layout, corners, out, pool)

    def _crop_decoded(
        self, keys: Sequence[Key], words: np.ndarray, device: torch.device, pool: ThreadPoolExecutor
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        records = self.source.fetch(keys)
        images, labels = self._decode_all(records, pool)
        images, plan = crop_images(self.source, self.transform, records, images, words)
        dtype = torch.uint8 if all(x.dtype == np.uint8 for x in images) else torch.float32
        stacked = _staging((len(images), *images[0].shape), dtype, device)
        np.stack(images, out=stacked.numpy())
        return stacked, labels, plan

    def _decode_all(
        self, records: list[Record], pool: ThreadPoolExecutor
    ) -> tuple[list[np.ndarray], np.ndarray]:
        # Threads pay only for image files, which OpenCV decodes without the GIL.
        step = max(1, len(records) // (2 * _DECODERS)) if self._encoded else len(records)
        parts = (map(self._decode, records[i : i + step]) for i in range(0, len(records), step))
        decoded: list[tuple[np.ndarray, int]] = list(chain.from_iterable(pool.map(list, parts)))
        return [image for image, _ in decoded], np.array([n for _, n in decoded], np.float32)


def decode_record(source: Records, transform: Transform, record: Record) -> tuple[np.ndarray, int]:
    """Its image and label. It is an error if the transform does not fit the image."""
    try:
        image, label = source.decode(record, transform.colour)
        transform.output_shape(image.shape)
    except ValueError as cause:
        raise source.error(record[0], str(cause)) from None
    return image, label


def crop_images(
    source: Records,
    transform: Transform,
    records: Sequence[Record],
    images: list[np.ndarray],
    words: np.ndarray,
) -> tuple[list[np.ndarray], np.ndarray]:
    """The images of these records, cropped as the random words say, and the batch's plan."""
    sizes = np.array([image.shape[1:] for image in images])
    plan = transform.plan(words, np.arange(len(images)), sizes)
    if crop := transform.crop:
        corners = zip(images, plan[:, PLAN_CORNER].tolist(), strict=True)
        images = [image[:, y : y + crop, x : x + crop] for image, (y, x) in corners]
    check_one_shape(source, records, images)
    return images, plan


def check_one_shape(source: Records, records: Sequence[Record], images: list[np.ndarray]) -> None:
    for (name, _), image in zip(records, images, strict=True):
        if image.shape != images[0].shape:
            shapes = f"{describe(image.shape)}, in a batch of {describe(images[0].shape)}"
            raise source.error(name, f"it is {shapes}")


def decoders() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_DECODERS)


def _staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, pin_memory=device.type != "cpu")


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """The array in memory from which a copy to the device need not be waited for."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory()
