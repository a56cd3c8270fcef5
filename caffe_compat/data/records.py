"""What a feed reads from, and reading it ahead of need."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..errors import CaffeError, printable
from .datum import Colour

_T = TypeVar("_T")

Record = tuple[bytes, bytes]  # a name for errors to use, and a value
Key = Any  # whatever a source finds a record by


class Records:
    """Numbered, labelled images. A subclass lists its `entries`, or overrides what reads them."""

    path: Path
    entries: list[Record]
    stored_bytes = 0  # a lower bound that is cheap to know, as `size` may not be

    @property
    def size(self) -> int:
        return len(self.entries)

    def keys(self, start: int = 0) -> Iterator[Key]:
        """In order from record `start`, wrapping round for ever."""
        return self.pick(i % self.size for i in count(start))

    def pick(self, indices: Iterable[int]) -> Iterator[Key]:
        return (self.entries[i] for i in indices)

    def fetch(self, keys: Sequence[Key]) -> list[Record]:
        """The reading that must be done in order. `decode` may then run on many threads."""
        return list(keys)

    def decode(self, record: Record, colour: Colour) -> tuple[np.ndarray, int]:
        """Channels x height x width, and the label. Raises ValueError."""
        raise NotImplementedError

    def error(self, name: bytes, cause: str) -> CaffeError:
        shown = printable(name.decode(errors="backslashreplace"))
        return CaffeError(f'{self.path}: record "{shown}": {cause}')

    @contextmanager
    def blaming(self, record: Record) -> Iterator[None]:
        """A ValueError meanwhile is a fault of this record."""
        try:
            yield
        except ValueError as cause:
            raise self.error(record[0], str(cause)) from None


def ahead(read: Callable[[], _T], depth: int) -> Iterator[_T]:
    """The results of calling `read` again and again, in order, on a thread that stays ahead."""
    reader = ThreadPoolExecutor(1)
    coming = deque(reader.submit(read) for _ in range(max(1, depth)))
    try:
        while True:
            result = coming.popleft().result()
            coming.append(reader.submit(read))
            yield result
    finally:
        reader.shutdown(wait=False, cancel_futures=True)
