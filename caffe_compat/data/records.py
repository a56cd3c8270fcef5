"""What a feed reads from, and reading it ahead of need."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..errors import CaffeError, printable
from .datum import Colour

_T = TypeVar("_T")

Record = tuple[bytes, bytes]  # a name for errors to use, and a value
Key = Any  # whatever a source finds a record by


class Records(ABC):
    """Numbered, labelled images."""

    path: Path
    stored_bytes = 0  # at least; cheap to know, where `size` may not be

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def keys(self, start: int = 0) -> Iterator[Key]:
        """In order from record `start`, wrapping round for ever."""

    @abstractmethod
    def pick(self, indices: Iterable[int]) -> Iterator[Key]: ...

    @abstractmethod
    def fetch(self, keys: Sequence[Key]) -> list[Record]: ...

    @abstractmethod
    def decode(self, record: Record, colour: Colour) -> tuple[np.ndarray, int]:
        """Channels x height x width, and the label. Raises ValueError."""

    def error(self, name: bytes, cause: str) -> CaffeError:
        shown = printable(name.decode(errors="backslashreplace"))
        return CaffeError(f'{self.path}: record "{shown}": {cause}')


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
