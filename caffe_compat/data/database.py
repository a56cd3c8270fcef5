"""Opening and writing databases."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import lmdb

from ..errors import CaffeError
from ..files import Output, make_folder, remove_leftovers
from .backends import Database, LevelDb, Lmdb, plyvel
from .records import Record

_RECORDS_PER_COMMIT = 1000


def open_database(path: Path, backend: str = "LMDB") -> Database:
    kind, other = (Lmdb, LevelDb) if backend == "LMDB" else (LevelDb, Lmdb)
    if not (path / kind.marker).is_file():
        if (path / other.marker).is_file():
            raise CaffeError(f"{path}: its backend is {other.backend}, but {backend} was asked for")
        raise CaffeError(f"{path}: not a database: {backend} is a folder holding {kind.marker}")
    return kind.shared(path)


def prepare_database(path: Path) -> None:
    """As in Caffe, a database is never replaced."""
    if path.exists():
        raise CaffeError(f"{path} already exists")
    make_folder(path.parent)


def write_database(path: Path, records: Iterable[Record], backend: str = "LMDB") -> None:
    """Make a new database, which appears under its name only when complete."""
    prepare_database(path)
    remove_leftovers(path)
    remaining = iter(records)
    batches = iter(lambda: list(islice(remaining, _RECORDS_PER_COMMIT)), [])
    write, fault = (
        (_write_lmdb, lmdb.Error) if backend == "LMDB" else (_write_leveldb, plyvel().Error)
    )
    try:
        with Output(path).staged() as staged:
            write(staged.resolve(), batches)
    except fault as error:
        raise CaffeError(f"cannot write {path}: {error}") from None


def _write_lmdb(path: Path, batches: Iterable[list[Record]]) -> None:
    # Caffe reads the file format of LMDB 0.9, not that of 1.0.
    with lmdb.open(str(path), sync=False, lib_version=0) as env:
        for batch in batches:
            # Grown as needed: some systems allocate the whole map on disk.
            used = env.info()["last_pgno"] * env.stat()["psize"]
            env.set_mapsize(used + sum(4 * len(value) + 8192 for _, value in batch) + 2**20)
            with env.begin(write=True) as transaction:
                transaction.cursor().putmulti(batch)
        env.sync(True)
        used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    os.truncate(path / Lmdb.marker, used)  # on Windows the file is as large as the map


def _write_leveldb(path: Path, batches: Iterable[list[Record]]) -> None:
    with plyvel().DB(str(path), create_if_missing=True) as db:
        for batch in batches:
            with db.write_batch(sync=True) as writes:
                for key, value in batch:
                    writes.put(key, value)
