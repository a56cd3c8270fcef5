"""Reading LMDB and LevelDB databases of Datum records."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from threading import Lock, RLock
from types import ModuleType
from typing import Any

import lmdb
import numpy as np

from ..errors import CaffeError, import_extra
from ..files import Chunk
from .damage import LmdbIndex, check_leveldb_logs, reporting_damage
from .datum import Colour, RawLayout, decode_datum
from .records import Record, Records

_KEYS_AT_ONCE = 256
_BYTES_PER_THREAD, _MOST_THREADS = 1 << 22, 4

_open: dict[tuple[int, int | Path], tuple["weakref.ref[Database]", Any]] = {}
_opening = RLock()


def _close(handle: Any) -> None:
    with _opening:
        handle.close()


class Database(Records, ABC):
    """A database open for reading, in key order. Get one from `open_database`."""

    backend: str
    marker: str  # a file that every such database has
    fault: type[Exception]  # what its library raises
    handle: Any

    def __init__(self, path: Path) -> None:
        self.path, self._resolved = path, path.resolve()

    def __reduce__(self) -> tuple[object, ...]:
        return self.shared, (self._resolved,)

    @classmethod
    def shared(cls, path: Path) -> "Database":
        """Neither kind can be opened twice in a process, so its readers share one object."""
        status = (path / cls.marker if cls is Lmdb else path).stat()  # LevelDB replaces its marker
        identity = status.st_dev, status.st_ino or path.resolve()  # some drives number no files
        with _opening:
            if identity in _open:
                reference, handle = _open[identity]
                if database := reference():
                    return database
                _close(handle)  # its finalizer may not have run yet
            database = cls(path)
            weakref.finalize(database, _close, database.handle)
            _open[identity] = weakref.ref(database), database.handle
        return database

    def _visit(self) -> AbstractContextManager[None]:
        """The context for reading. Values point into the database, and are void after it."""
        return nullcontext()

    @abstractmethod
    def _reader(self) -> AbstractContextManager[Any]:
        """Something with `get(key)`, for one thread."""

    @abstractmethod
    def _keys(self) -> Iterator[bytes]:
        """Every key once, in order. Damage raises an error, and never hides a record."""

    def _scan(self) -> Iterator[bytes]:
        key = None
        for key in self._keys():
            yield key
        if key is None:
            raise CaffeError(f"{self.path}: the database has no records")

    @cached_property
    def size(self) -> int:
        return sum(1 for _ in self._scan())

    def keys(self, start: int = 0) -> Iterator[bytes]:
        yield from islice(self._scan(), start and start % self.size, None)
        while True:
            yield from self._scan()

    def pick(self, indices: Iterable[int]) -> Iterator[bytes]:
        keys = list(self._scan())
        return (keys[i] for i in indices)

    def records(self) -> Iterator[Record]:
        """Every record once, in order."""
        keys = self._scan()
        while run := list(islice(keys, _KEYS_AT_ONCE)):
            yield from self.fetch(run)

    def fetch(self, keys: Sequence[bytes]) -> list[Record]:
        with self._visit(), self._reader() as reader:
            return [(key, bytes(self._get(reader, key))) for key in keys]

    def copy_raw(
        self,
        keys: Sequence[bytes],
        layout: RawLayout,
        corners: np.ndarray,
        out: np.ndarray,
        pool: Executor,
    ) -> np.ndarray | None:
        """RawLayout.copy, straight from the database's own memory."""
        threads = min(1 + out.nbytes // _BYTES_PER_THREAD, _MOST_THREADS, len(keys))
        bounds = pairwise(len(keys) * i // threads for i in range(threads + 1))

        def copy(part: slice) -> np.ndarray | None:
            with self._reader() as reader:
                values = (self._get(reader, key) for key in keys[part])
                return layout.copy(values, corners[part], out[part])

        with self._visit():
            parts = [pool.submit(copy, slice(*each)) for each in bounds]
            wait(parts)
        labels = [numbers for part in parts if (numbers := part.result()) is not None]
        return np.concatenate(labels) if len(labels) == threads else None

    def decode(self, record: Record, colour: Colour) -> tuple[np.ndarray, int]:
        return decode_datum(record[1], colour)

    def _get(self, reader: Any, key: bytes) -> Chunk:
        try:
            value: Chunk = reader.get(key, b"")
        except self.fault as error:
            raise self.error(key, f"the database is damaged here ({error})") from None
        return value

    def _reporting(self) -> AbstractContextManager[None]:
        return reporting_damage(self.path / self.marker, self.backend, self.fault)


class Lmdb(Database):
    backend, marker, fault = "LMDB", "data.mdb", lmdb.Error

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reporting():
            self._index = LmdbIndex(path)
            weakref.finalize(self, self._index.file.close)
            try:  # without a lock file, a read-only folder works
                self.handle = lmdb.open(str(self._resolved), readonly=True, lock=False)
            except lmdb.Error as error:
                if error.code:  # only the refusal of a second handle has none
                    raise
                cause = "this program has it open, and its library allows that only once"
                raise CaffeError(f"{path}: {cause}; close() it before a net reads it") from None
        self.stored_bytes, self._mapping = self._index.stored_bytes, Lock()

    @cached_property
    def size(self) -> int:
        return self._index.size or super().size

    @contextmanager
    def _visit(self) -> Iterator[None]:
        with self._mapping, self._reporting():
            self._index.check_length()  # the file may have been overwritten since it was opened
            yield
            # Mapping the file anew lets go of the pages read, which would add up to all of it.
            self.handle.set_mapsize(self.stored_bytes)

    def _reader(self) -> Any:
        return self.handle.begin(buffers=True)

    def _keys(self) -> Iterator[bytes]:
        with self._reporting():
            yield from self._index.keys()


def plyvel() -> ModuleType:
    return import_extra("plyvel", "leveldb", package="plyvel-ci")


class LevelDb(Database):
    backend, marker = "LEVELDB", "CURRENT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.fault = plyvel().Error
        with self._reporting():
            check_leveldb_logs(path)
            name = str(self._resolved)  # LevelDB keys its locks by this, and finds files later
            try:
                self.handle = plyvel().DB(name, max_open_files=100, paranoid_checks=True)
            except plyvel().IOError as error:  # damage is a CorruptionError
                cause = (
                    "LevelDB needs a folder that it can write in, and that nothing else has open"
                )
                raise CaffeError(f"{path}: {cause} ({error})") from None
        self.stored_bytes = sum(file.stat().st_size for file in path.iterdir())

    def _reader(self) -> AbstractContextManager[Any]:
        return nullcontext(self.handle)

    def _keys(self) -> Iterator[bytes]:
        first = b""
        while run := self._keys_from(first):
            yield from run
            first = run[-1] + b"\0"

    def _keys_from(self, first: bytes) -> list[bytes]:
        options = {"start": first, "include_value": False, "verify_checksums": True}
        with self._reporting(), self.handle.iterator(**options) as keys:
            return list(islice(keys, _KEYS_AT_ONCE))
