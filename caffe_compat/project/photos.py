"""A folder's images: read at one size, checked, and divided into those that train and test."""

import hashlib
import os
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..data.datum import decode_image, encode_datum
from ..data.folders import ClassFolders, Part
from ..data.pixels import Decoder, read_image
from ..data.reader import decoders
from ..data.records import Record
from ..errors import CaffeError, printable
from ..glog import log

_HELD_OUT = 0.2
_FEW = 5  # training images, below which a class is worth a warning
_SAMPLE = 15
_AT_ONCE = 256
_REPORTED = 8 * _AT_ONCE
_MOST_NAMED = 5
_LONGEST_KEY = 511  # LMDB's limit


@dataclass(frozen=True, eq=False)
class Photo:
    name: str  # its path within the folder
    label: str
    digest: bytes  # of its pixels
    offset: int  # of those in the spool
    means: np.ndarray  # of its channels


@dataclass(frozen=True)
class Division:
    labels: list[str]
    train: list[Photo]  # shuffled, since a Data layer reads in order
    val: list[Photo]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def mean(self) -> tuple[float, ...]:
        return tuple(np.mean([photo.means for photo in self.train], 0).round().tolist())


class Spool:
    """Images of one shape, kept in a file so that each is decoded once, however many there are."""

    def __init__(self, file: BinaryIO, shape: Sequence[int]) -> None:
        self._file, self._shape = file, shape

    def add(self, name: str, label: str, image: np.ndarray) -> Photo:
        pixels, offset = image.tobytes(), self._file.seek(0, os.SEEK_END)
        self._file.write(pixels)
        return Photo(name, label, hashlib.sha256(pixels).digest(), offset, image.mean((1, 2)))

    def records(self, photos: Sequence[Photo], numbers: dict[str, int]) -> Iterator[Record]:
        """Keyed as by convert_imageset."""
        for i, photo in enumerate(photos):
            image = np.empty(self._shape, np.uint8)
            self._file.seek(photo.offset)
            self._file.readinto(image)  # type: ignore[attr-defined]
            key = b"%08d_%s" % (i, os.fsencode(photo.name))
            yield key[:_LONGEST_KEY], encode_datum(image, numbers[photo.label])


def typical_side(folders: ClassFolders) -> float:
    """The median of some images' shorter sides."""
    paths = [path for _, _, path in _listed(folders)]
    sample = random.Random(0).sample(paths, min(len(paths), _SAMPLE))
    images = (_decoded(path, partial(decode_image, colour="grey")) for path in sample)
    return statistics.median([min(x.shape[1:]) for x in images if not isinstance(x, str)] or [0])


def read_photos(
    root: Path, folders: ClassFolders, decode: Decoder, spool: Spool, notes: list[str]
) -> dict[Part, list[Photo]]:
    """Those that can be read. `decode` gives them the spool's shape."""
    parts: dict[Part, list[Photo]] = defaultdict(list)
    entries, blank, done = _listed(folders), [], 0
    with decoders() as pool:
        while batch := list(islice(entries, _AT_ONCE)):
            images = pool.map(lambda entry: _decoded(entry[2], decode), batch)
            for (part, label, path), image in zip(batch, images, strict=True):
                if isinstance(image, str):
                    notes.append(f"Left out {printable(image)}")
                    continue
                parts[part].append(spool.add(path.relative_to(root).as_posix(), label, image))
                if (image == image[:, :1, :1]).all():
                    blank.append(parts[part][-1].name)
            if (done := done + len(batch)) % _REPORTED == 0:
                log.info(f"Processed {done:,} files.")
    strays = [path.relative_to(root).as_posix() for path in folders.strays]
    _note(notes, "Passed over {} file(s) that are not images in a class's folder", strays)
    _note(notes, "{} image(s) are of one colour, once any transparency is ignored", blank)
    return parts


def _listed(folders: ClassFolders) -> Iterator[tuple[Part, str, Path]]:
    for part, classes in folders.parts.items():
        for label, paths in classes.items():
            yield from ((part, label, path) for path in paths)


def _decoded(path: Path, decode: Decoder) -> np.ndarray | str:
    """The image, or why there is none."""
    try:
        return read_image(path, decode)
    except CaffeError as error:
        return str(error)


def divide(
    root: Path, labels: Sequence[str], parts: dict[Part, list[Photo]], notes: list[str]
) -> Division:
    """By the folder's own split, if it has one. Copies of a picture stay on one side."""
    train, val, test = (parts.get(part, []) for part in ("train", "val", "test"))
    present = {photo.label for photo in train}
    absent = [label for label in labels if label not in present]
    labels = [label for label in labels if label in present]
    if len(labels) < 2:
        found = f'only "{printable(labels[0])}" has' if labels else "no class has"
        cause = f"it takes two classes, each in a subfolder, but {found} an image to train on"
        raise CaffeError(*notes[:_MOST_NAMED], f"{root}: {cause}")
    _note(notes, "Left out {} class(es) with no image to train on", absent)
    _note(notes, "{} image(s) are in more than one class", _disputed([*train, *val, *test]))
    if given := [photo for photo in val or test if photo.label in present]:
        train, val = _without_copies(train, val + test, notes), given
    else:
        train, val = _held_out(train)
    trained, tested = Counter(x.label for x in train), {x.label for x in val}
    few = [label for label in labels if trained[label] < _FEW]
    _note(notes, f"{{}} class(es) have fewer than {_FEW} images to train on", few)
    if val:
        untested = [label for label in labels if label not in tested]
        _note(notes, "{} class(es) have no image to test on", untested)
    else:
        notes.append("No image can be spared, so the net is tested on those that it trains on")
    return Division(labels, random.Random(0).sample(train, len(train)), val or train)


def _held_out(photos: Sequence[Photo]) -> tuple[list[Photo], list[Photo]]:
    """A share of each class. Chosen by the pixels, so that adding images moves few others."""
    owners = {photo.digest: photo.label for photo in photos}
    shared = {photo.digest for photo in photos if owners[photo.digest] != photo.label}
    pictures, held = defaultdict(set), set()
    for photo in photos:
        pictures[photo.label].add(photo.digest)
    for digests in pictures.values():
        count = max(round(_HELD_OUT * len(digests)), len(digests) > 1)
        held.update(sorted(digests - shared)[:count])
    return [x for x in photos if x.digest not in held], [x for x in photos if x.digest in held]


def _without_copies(train: list[Photo], held: list[Photo], notes: list[str]) -> list[Photo]:
    """Less the copies of held-out images, except in a class that has nothing else."""
    digests = {photo.digest for photo in held}
    others = {photo.label for photo in train if photo.digest not in digests}
    copies = [photo for photo in train if photo.digest in digests]
    dropped = {photo.name for photo in copies if photo.label in others}
    _note(notes, "Left out {} training image(s) that are also held out", sorted(dropped))
    kept = [photo.name for photo in copies if photo.name not in dropped]
    _note(notes, "{} image(s) both train and test, as their classes have no others", kept)
    return [photo for photo in train if photo.name not in dropped]


def _disputed(photos: Sequence[Photo]) -> list[str]:
    first: dict[bytes, Photo] = {}
    pairs = ((first.setdefault(photo.digest, photo), photo) for photo in photos)
    return [f"{one.name} = {other.name}" for one, other in pairs if one.label != other.label]


def _note(notes: list[str], sentence: str, names: Sequence[str]) -> None:
    if names:
        shown = [*map(printable, names[:_MOST_NAMED]), *["..."] * (len(names) > _MOST_NAMED)]
        notes.append(f"{sentence.format(len(names))}: {', '.join(shown)}")
