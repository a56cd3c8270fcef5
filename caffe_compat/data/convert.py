"""Caffe's tools for making databases and means."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..glog import log
from ..proto.binary import Shape, describe
from ..proto.schema import Datum
from .backends import Database
from .datum import encode_datum, encode_image
from .image_list import ImageList
from .records import Record

_AT_ONCE = 256


def image_records(images: ImageList, encoding: str | None, check_size: bool) -> Iterator[Record]:
    """Raw records or, given an encoding ("" for each file's own), encoded ones."""

    def convert(entry: Record) -> tuple[bytes, Shape]:
        image, label = images.decode(entry)
        if encoding is None:
            return encode_datum(image, label), image.shape
        own = Path(entry[0].decode(errors="replace")).suffix[1:].lower()
        same_format = (encoding or own) in (own, own.replace("jpeg", "jpg"))
        as_is = same_format and not all(images.new_size)
        data = images.read(entry) if as_is else encode_image(image, encoding or own)
        return Datum(data=data, label=label, encoded=True).SerializeToString(), image.shape

    return listed_records(images.path, images.entries, convert, check_size)


def listed_records(
    listing: Path,
    entries: Sequence[Record],
    convert: Callable[[Record], tuple[bytes, Shape]],
    check_size: bool,
) -> Iterator[Record]:
    """The value that `convert` makes of each image's name and label, keyed by place and name.

    As in Caffe, an image that cannot be read, which is a ValueError, is left out with a warning.
    """
    written, first = 0, None
    with ThreadPoolExecutor() as pool:
        parts = (entries[i : i + _AT_ONCE] for i in range(0, len(entries), _AT_ONCE))
        tasks = (task for part in parts for task in [pool.submit(convert, x) for x in part])
        for i, ((name, _), task) in enumerate(zip(entries, tasks, strict=True)):
            where = f"{listing}: {name.decode(errors='replace')}"
            try:
                value, shape = task.result()
            except ValueError as cause:
                log.warning(f"{where}: left out: {cause}")
                continue
            first = first or shape
            if check_size and shape != first:
                raise CaffeError(f"{where} is {describe(shape)}, and the first {describe(first)}")
            written += 1
            yield b"%08d_%s" % (i, name), value
    if not written:
        raise CaffeError(f"{listing}: none of its images could be read")
    log.info(f"Processed {written} files.")


def numbered_records(images: np.ndarray, labels: np.ndarray, digits: int) -> Iterator[Record]:
    """Raw records, keyed by their places in so many digits."""
    for i, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        yield b"%0*d" % (digits, i), encode_datum(image, label)


def mean_image(database: Database) -> np.ndarray:
    total = None
    for record in database.records():
        with database.blaming(record):
            image, _ = database.decode(record, "as stored")
            total = np.zeros(image.shape) if total is None else total
            if image.shape != total.shape:
                shapes = f"{describe(image.shape)}, and the first {describe(total.shape)}"
                raise ValueError(f"it is {shapes}")
        total += image
    assert total is not None
    # Caffe sums in float32, which equals this up to 65,793 images of bytes and drifts after.
    return total.astype(np.float32) / np.float32(database.size)
