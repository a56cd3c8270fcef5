"""Reading Caffe's data. Libraries besides torch are imported only where they are needed."""

import itertools
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from ....data.damage import Damage, LmdbIndex, check_leveldb_logs

Batch = Sequence[Tensor]


def parse_message(message: bytes) -> dict[int, Any]:
    """A protobuf message's fields by number: integers, or bytes with any repeats joined."""
    fields: dict[int, Any] = {}
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while message[at] > 127:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
        value, at = value | message[at] << shift, at + 1
        return value - (value >> 63 << 64)

    while at < len(message):
        number, kind = divmod(varint(), 8)
        if kind == 0:
            fields[number] = varint()
        else:
            size = {1: 8, 5: 4}.get(kind) or varint()
            fields.setdefault(number, bytearray()).extend(message[at : at + size])
            at += size
    return fields


def read_mean(path: str) -> Tensor:
    """The values of a .binaryproto, flat."""
    blob = parse_message(Path(path).read_bytes())
    number, dtype = (8, torch.float64) if 8 in blob else (5, torch.float32)
    return torch.frombuffer(blob[number], dtype=dtype).float()


def decode_image(encoded: bytearray, color: bool | None, size: Sequence[int] = ()) -> Tensor:
    """Channels x height x width, BGR. With `color` None, it has the channels that were stored."""
    import cv2

    flag = {None: cv2.IMREAD_UNCHANGED, True: cv2.IMREAD_COLOR, False: cv2.IMREAD_GRAYSCALE}[color]
    image = cv2.imdecode(torch.frombuffer(encoded, dtype=torch.uint8).numpy(), flag)
    if image is None or image.itemsize != 1:
        raise ValueError("a record is not an 8-bit image")
    image = cv2.resize(image, size[::-1]) if size else image
    return torch.atleast_3d(torch.from_numpy(image)).permute(2, 0, 1)


@dataclass
class Transform:
    """Subtract the mean, scale, crop, and mirror at random."""

    mean: Tensor | Sequence[float] = (0,)  # for each value of an image, or for each channel
    scale: float = 1
    crop_size: int = 0
    random_crop: bool = False
    mirror: bool = False

    def __call__(self, image: Tensor) -> Tensor:
        mean = torch.as_tensor(self.mean)
        mean = mean.view_as(image) if mean.numel() == image.numel() else mean.view(-1, 1, 1)
        image = (image.float() - mean) * self.scale
        for axis in (1, 2) if self.crop_size else ():
            slack = image.shape[axis] - self.crop_size
            start = int(torch.randint(slack + 1, ())) if self.random_crop else slack // 2
            image = image.narrow(axis, start, self.crop_size)
        return image.flip(2) if self.mirror and torch.randint(2, ()) else image


@cache
def open_lmdb(path: Path) -> tuple[Any, list[bytes]]:
    """A reader and its keys. A process can open a database only once."""
    import lmdb

    try:
        index = LmdbIndex(path)
        with index.file:
            keys = list(index.keys())
        return lmdb.open(str(path), readonly=True, lock=False).begin(), keys
    except (Damage, lmdb.Error) as error:
        sys.exit(f"{path}: not a readable LMDB: is it damaged or cut short? ({error})")


@cache
def open_leveldb(path: Path) -> tuple[Any, list[bytes]]:
    """A reader and its keys. A process can open a database only once."""
    plyvel = import_module("plyvel")
    try:
        check_leveldb_logs(path)
        reader = plyvel.DB(str(path), paranoid_checks=True)
        return reader, list(reader.iterator(include_value=False, verify_checksums=True))
    except (Damage, plyvel.Error) as error:
        sys.exit(f"{path}: not a readable LEVELDB: is it damaged or cut short? ({error})")


class Datums(Dataset):
    """The images and labels of a database of Caffe's Datum records, in key order."""

    def __init__(
        self, database: tuple[Any, list[bytes]], transform: Transform, color: bool | None = None
    ) -> None:
        (self.reader, self.keys), self.transform, self.color = database, transform, color

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Batch:
        datum = parse_message(self.reader.get(self.keys[index]))
        *shape, data, label, floats, encoded = (datum.get(number, 0) for number in range(1, 8))
        if encoded:
            image = decode_image(data, self.color)
        else:
            dtype = torch.uint8 if data else torch.float32
            image = torch.frombuffer(data or floats, dtype=dtype).view(shape)
        return self.transform(image), torch.tensor(float(label))


def listed_lines(listing: str) -> list[str]:
    lines = Path(listing).read_text("utf-8-sig", "surrogateescape").splitlines()
    return [line.strip() for line in lines if line.strip()]


def listed_path(name: str, listing: str) -> Path:
    """From the working directory, or else beside the list."""
    path = Path(name.replace("\\", "/"))
    return path if path.exists() else Path(listing).parent / path


@dataclass
class ImageList(Dataset):
    """The images of a list whose lines are each a path and a label."""

    listing: str
    transform: Transform
    root: str = ""
    color: bool = True
    size: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.entries = [line.rsplit(maxsplit=1) for line in listed_lines(self.listing)]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Batch:
        name, label = self.entries[index]
        encoded = bytearray(listed_path(self.root + name, self.listing).read_bytes())
        image = decode_image(encoded, self.color, self.size)
        return self.transform(image), torch.tensor(float(label))


class Hdf5Rows(Dataset):
    """The rows of the named arrays of one HDF5 file."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        import h5py

        file = h5py.File(path, rdcc_nbytes=2**28)
        self.arrays = [file[name] for name in names]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: int) -> Batch:
        return [torch.tensor(array[index].astype("float32")) for array in self.arrays]


def hdf5_files(listing: str, names: Sequence[str]) -> ConcatDataset:
    paths = [
        listed_path(word, listing)
        for line in listed_lines(listing)
        for word in ([line] if listed_path(line, listing).exists() else line.split())
    ]
    return ConcatDataset([Hdf5Rows(path, names) for path in paths])


def batches(
    records: Any, size: int, start: int, shuffle: bool = False, rand_skip: int = 0, stream: int = 0
) -> Iterator[Batch]:
    """Batches from number `start` on, wrapping round for ever. Each `stream` has its own orders."""
    seed = f"{torch.initial_seed()} {stream}"

    def indices() -> Iterator[int]:
        skipped = random.Random(seed).randrange(rand_skip or 1)
        epochs, first = divmod(skipped + start * size, len(records))
        for epoch in itertools.count(epochs):
            order = list(range(len(records)))
            if shuffle:
                random.Random(f"{seed} {epoch}").shuffle(order)
            yield from order[first if epoch == epochs else 0 :]

    return iter(DataLoader(records, size, sampler=indices(), generator=torch.Generator()))


def joined(*sources: tuple[Iterator[Batch], int]) -> Iterator[Batch]:
    """Batches made of the first few tensors of each source's."""
    while True:
        yield [tensor for source, count in sources for tensor in next(source)[:count]]


def your_batches(description: str) -> Iterator[Batch]:
    """Stands where Caffe was fed from outside. Put any iterator of batches in its place."""
    sys.exit(f"Replace your_batches(...) in {__file__} by an iterator that gives {description}.")
