"""Reading LMDB and LevelDB databases of Datum records."""

import weakref
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from threading import Lock, RLock
from types import ModuleType
from typing import Any

import lmdb
import numpy as np

from ..errors import CaffeError, import_extra
from ..files import Chunk
from ..proto.binary import check_start
from .datum import Colour, RawLayout, decode_datum
from .records import Record, Records

_KEYS_AT_ONCE = 256
_BYTES_PER_THREAD, _MOST_THREADS = 1 << 22, 4

_open: dict[tuple[int, int], tuple["weakref.ref[Database]", Any]] = {}
_opening = RLock()


def _close(handle: Any) -> None:
    with _opening:
        handle.close()


class Database(Records):
    """A database open for reading, in key order. Get one from `open_database`."""

    backend: str
    marker: str  # a file that every such database has
    fault: type[Exception]  # what its library raises
    handle: Any
    stated_size = 0  # how many records it says that it has, if it keeps count

    def __init__(self, path: Path) -> None:
        self.path, self._resolved = path, path.resolve()

    def __reduce__(self) -> tuple[object, ...]:
        return self.shared, (self._resolved,)

    @classmethod
    def shared(cls, path: Path) -> "Database":
        """Neither kind can be opened twice in a process, so its readers share one object."""
        status = (path / cls.marker if cls is Lmdb else path).stat()  # LevelDB replaces its marker
        identity = status.st_dev, status.st_ino
        with _opening:
            if identity in _open:
                reference, handle = _open[identity]
                if database := reference():
                    return database
                _close(handle)  # in case the thread that dropped it has yet to
            database = cls(path)
            weakref.finalize(database, _close, database.handle)
            _open[identity] = weakref.ref(database), database.handle
        return database

    def _visit(self) -> AbstractContextManager[None]:
        """All reading is done inside this. No value may be touched after it."""
        return nullcontext()

    @abstractmethod
    def _reader(self) -> AbstractContextManager[Any]:
        """Something with `get(key)`, for one thread."""

    @abstractmethod
    def _keys_from(self, first: bytes) -> list[bytes]:
        """Up to _KEYS_AT_ONCE of those that are not before `first`."""

    @cached_property
    def size(self) -> int:
        return self.stated_size or sum(map(len, self._runs()))

    def _runs(self) -> Iterator[list[bytes]]:
        first, found = b"", 0
        while run := self._keys_from(first):
            if run[-1] < first:
                raise self.error(run[-1], "the database is damaged here: its keys are out of order")
            yield run
            first, found = run[-1] + b"\0", found + len(run)
        if self.stated_size not in (0, found):
            cause = f"it should have {self.stated_size} records, but has {found}"
            raise CaffeError(f"{self.path}: the database is damaged: {cause}")
        if not found:
            raise CaffeError(f"{self.path}: the database has no records")

    def _scan(self) -> Iterator[bytes]:
        return chain.from_iterable(self._runs())

    def keys(self, start: int = 0) -> Iterator[bytes]:
        yield from islice(self._scan(), start and start % self.size, None)
        while True:
            yield from self._scan()

    def pick(self, indices: Iterable[int]) -> Iterator[bytes]:
        keys = list(self._scan())
        return (keys[i] for i in indices)

    def records(self) -> Iterator[Record]:
        """Each one once."""
        return chain.from_iterable(map(self.fetch, self._runs()))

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

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self.fault as error:
            check_start(self.path / self.marker)
            damaged = f"not a readable {self.backend}: is it damaged or cut short? ({error})"
            raise CaffeError(f"{self.path}: {damaged}") from None


class Lmdb(Database):
    backend, marker, fault = "LMDB", "data.mdb", lmdb.Error

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reporting():
            # Without a lock file, a read-only folder works.
            self.handle = env = lmdb.open(str(self._resolved), readonly=True, lock=False)
        self.stored_bytes = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
        self.stated_size, self._mapping = int(env.stat()["entries"]), Lock()
        try:
            self._check_end()
        except CaffeError:
            env.close()
            raise

    def _check_end(self) -> None:
        """Reading on into a missing end, or one that is still zeros, would kill the process."""
        if (self.path / self.marker).stat().st_size < self.stored_bytes:
            raise CaffeError(f"{self.path}: data.mdb is cut short, as by an interrupted copy")
        with self._visit(), self._reader() as transaction:
            transaction.cursor().last()

    @contextmanager
    def _visit(self) -> Iterator[None]:
        with self._mapping, self._reporting():
            yield
            # Mapping the file anew lets go of the pages read, which would add up to all of it.
            self.handle.set_mapsize(self.stored_bytes)

    def _reader(self) -> Any:
        return self.handle.begin(buffers=True)

    def _keys_from(self, first: bytes) -> list[bytes]:
        with self._visit(), self._reader() as transaction:
            cursor = transaction.cursor()
            keys = cursor.iternext(values=False) if cursor.set_range(first) else ()
            return [bytes(key) for key in islice(keys, _KEYS_AT_ONCE)]


def plyvel() -> ModuleType:
    return import_extra("plyvel", "leveldb", package="plyvel-ci")


class LevelDb(Database):
    backend, marker = "LEVELDB", "CURRENT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.fault = plyvel().Error
        with self._reporting():
            # LevelDB knows its locks, and finds its files later, by the path as given.
            self.handle = plyvel().DB(str(self._resolved), max_open_files=100)
        self.stored_bytes = sum(file.stat().st_size for file in path.iterdir())

    def _reader(self) -> AbstractContextManager[Any]:
        return nullcontext(self.handle)

    def _keys_from(self, first: bytes) -> list[bytes]:
        with self._reporting(), self.handle.iterator(start=first, include_value=False) as keys:
            return list(islice(keys, _KEYS_AT_ONCE))
