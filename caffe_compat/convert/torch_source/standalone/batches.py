"""A script's data layers. Libraries besides torch and numpy are imported only where needed."""

import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....data.damage import LmdbIndex, check_leveldb_logs, reporting_damage
from ....data.datum import Colour, unpack_datum
from ....data.feed import Position, record_order
from ....data.hdf5 import Hdf5Rows
from ....data.image_list import ImageList  # noqa: F401 (scripts name it)
from ....data.reader import crop_images, decode_record
from ....data.records import Record, Records
from ....data.transform import Batch, Transform
from ....rng.libc import LibcRandom
from .substitutes import parse_message

Batches = Iterator[Sequence[Tensor]]


@cache
def open_lmdb(path: Path) -> tuple[Any, list[bytes]]:
    """A reader and its keys. A process can open a database only once."""
    import lmdb

    with reporting_damage(path / "data.mdb", "LMDB", lmdb.Error), (index := LmdbIndex(path)).file:
        return lmdb.open(str(path), readonly=True, lock=False).begin(), list(index.keys())


@cache
def open_leveldb(path: Path) -> tuple[Any, list[bytes]]:
    """A reader and its keys. A process can open a database only once."""
    plyvel = import_module("plyvel")
    with reporting_damage(path / "CURRENT", "LEVELDB", plyvel.Error):
        check_leveldb_logs(path)
        reader = plyvel.DB(str(path), paranoid_checks=True)
        return reader, list(reader.iterator(include_value=False, verify_checksums=True))


class Datums(Records):
    """A database of Caffe's Datum records, in key order."""

    def __init__(self, path: str, opener: Any) -> None:
        self.path = Path(path)
        self.reader, keys = opener(self.path.resolve())
        self.entries = [(key, b"") for key in keys]

    def decode(self, record: Record, colour: Colour) -> tuple[np.ndarray, int]:
        names = "channels", "height", "width", "data", "label", "float_data", "encoded"
        found = parse_message(self.reader.get(record[0]))
        datum = SimpleNamespace(**{name: found.get(i, 0) for i, name in enumerate(names, 1)})
        datum.float_data = np.frombuffer(datum.float_data or b"", "<f4")
        return unpack_datum(datum, colour)


def random_seeds(layer: int, rand_skip: int = 1) -> Position:
    """Seeds for a data layer, from torch's own, which snapshots keep."""
    draw = random.Random(f"{torch.initial_seed()} {layer}").randrange
    return Position(seed=draw(2**32), order_seed=draw(2**32), skipped=draw(rand_skip))


def image_batches(
    source: Records,
    transform: Transform,
    size: int,
    start: int,
    shuffle: bool = False,
    seeds: Position | None = None,
) -> Batches:
    """Images and labels, from batch number `start` on, wrapping round for ever."""
    at = replace(seeds or Position(), records_read=start * size)
    order = record_order(source.size, shuffle, at.order_seed, at.skipped + at.records_read)
    stream, mean = at.stream(transform.words_per_image), torch.from_numpy(transform.mean)
    while records := list(source.pick(islice(order, size))):
        images, labels = zip(*(decode_record(source, transform, r) for r in records), strict=True)
        words = transform.draw(stream, size)
        crops, plan = crop_images(source, transform, records, list(images), words)
        data, numbers = torch.from_numpy(np.stack(crops)), torch.tensor(labels).float()
        yield transform.apply(Batch(data, numbers, torch.from_numpy(plan), cropped=True), mean)


def hdf5_batches(listing: str, names: list[str], size: int, start: int, seed: int = 0) -> Batches:
    """Rows of the named arrays, from batch number `start` on. With a seed, they are shuffled."""
    rows = Hdf5Rows(Path(listing), names)
    if seed:
        rows.shuffle_with(LibcRandom(seed))
    rows.skip(start * size)
    while True:
        yield [torch.from_numpy(array) for array in rows.take(size)]


def joined(*sources: tuple[Batches, int]) -> Batches:
    """Batches made of the first few tensors of each source's."""
    while True:
        yield [tensor for source, count in sources for tensor in next(source)[:count]]


def your_batches(description: str) -> Batches:
    """Stands where Caffe was fed from outside. Put any iterator of batches in its place."""
    sys.exit(f"Replace your_batches(...) in {__file__} by an iterator that gives {description}.")
