"""Rows of a list of HDF5 files, in Caffe's order."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CaffeError
from ..files import read_lines
from ..proto.binary import describe
from ..proto.weights.hdf5 import open_hdf5
from ..rng.libc import LibcRandom
from .image_list import listed_path


class Hdf5Rows:
    """One file is in memory at a time. Batches run on from file to file."""

    def __init__(self, listing: Path, names: list[str]) -> None:
        words = (word for _, line in read_lines(listing) for word in _paths_in(line, listing))
        self.paths, self.names = [Path(listed_path(word, listing)) for word in words], names
        if not self.paths:
            raise CaffeError(f"{listing}: it lists no files")
        self.files, self.file, self.row = list(range(len(self.paths))), 0, 0
        self.random: LibcRandom | None = None
        self.rows: list[int] = []
        self.shapes: list[tuple[int, ...]] = []
        self._load()

    def shuffle_with(self, random: LibcRandom) -> None:
        self.random = random
        random.shuffle(self.files)
        self._load()

    def take(self, count: int) -> list[np.ndarray]:
        parts = []
        while count:
            rows = np.array(self.rows[self.row : self.row + count])
            parts.append([array.take(rows, 0) for array in self.arrays])
            self.row, count = self.row + len(rows), count - len(rows)
            if self.row == len(self.rows):
                self._next_file()
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def skip(self, count: int) -> None:
        """Pass over rows as `take` would, without reading the files on the way."""
        while count >= (left := len(self.rows) - self.row):
            count -= left
            self._next_file(read=False)
        self.row += count
        self.restore(*self.state())

    def state(self) -> list[list[int]]:
        return [[self.file, self.row], self.files, self.rows if self.random else []]

    def restore(self, place: list[int], files: list[int], rows: list[int]) -> None:
        """Go back to a `state`, unless the list has since gained or lost files."""
        if len(files) == len(self.files):
            self.files, self.file = files, place[0]
            self._load(shuffled=False)
            self.rows = rows if len(rows) == len(self.rows) else self.rows
            self.row = place[1] % len(self.rows)

    def _next_file(self, read: bool = True) -> None:
        if len(self.files) > 1:
            self.file = (self.file + 1) % len(self.files)
            if self.random and not self.file:
                self.random.shuffle(self.files)
            self._load(read=read)
        self.row = 0
        if self.random:
            self.random.shuffle(self.rows)

    def _load(self, shuffled: bool = True, read: bool = True) -> None:
        path = self.paths[self.files[self.file]]
        with open_hdf5(path) as file:
            for name in self.names:
                if not getattr(file.get(name), "shape", None):
                    raise CaffeError(f'{path}: it has no array "{name}", only {", ".join(file)}')
            arrays = [file[name] for name in self.names]
            lengths, shapes = {len(a) for a in arrays}, [a.shape[1:] for a in arrays]
            if read:
                self.arrays = [_read_floats(file[name], name, path) for name in self.names]
        if len(lengths) > 1 or 0 in lengths:
            raise CaffeError(f"{path}: {' and '.join(self.names)} must have equally many rows")
        if self.shapes and shapes != self.shapes:
            raise CaffeError(f"{path}: its rows differ in shape from those of the other files")
        self.shapes, self.rows = shapes, list(range(max(lengths)))
        if self.random and shuffled:
            self.random.shuffle(self.rows)


def _read_floats(array: Any, name: str, path: Path) -> np.ndarray:
    try:
        return np.asarray(array, np.float32)
    except MemoryError:
        cause = f'"{name}" is {describe(array.shape)}, which does not fit in memory'
        raise CaffeError(f"{path}: {cause}; unless the file is damaged, split it up") from None


def _paths_in(line: str, listing: Path) -> list[str]:
    # Caffe splits at any white space. If the first word is no file, the line is one path.
    words = line.split()
    return words if Path(listed_path(words[0], listing)).is_file() else [line]
