"""A damaged source gives an error that names it, or all of its records: never a crash or a gap."""

import random
import shutil
from itertools import islice
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest

from caffe_compat import CaffeError
from caffe_compat.convert.torch_source.standalone.batches import open_leveldb, open_lmdb
from caffe_compat.data.backends import plyvel
from caffe_compat.data.damage import LmdbIndex
from caffe_compat.data.database import open_database, write_database
from caffe_compat.data.datum import encode_datum
from caffe_compat.data.hdf5 import Hdf5Rows

PAGE = 4096
SEEDS = range(40)


def make_records(count, side, key_length=8):
    images = np.random.RandomState(0).randint(256, size=(count, 1, side, side), dtype=np.uint8)
    return [(b"%0*d" % (key_length, i), encode_datum(x, i % 9)) for i, x in enumerate(images)]


def write_lmdb(records, version):
    with lmdb.open("clean", lib_version=version, sync=False) as env:
        for part in records[::2], records[1::2]:  # two commits leave stale pages about
            with env.begin(write=True) as transaction:
                transaction.cursor().putmulti(part)


def write_leveldb(records, in_tables):
    write_database(Path("clean"), records, "LEVELDB")
    if in_tables:
        plyvel().DB("clean").close()


# The backend, the records, and how they are written.
DATABASES = {
    "small values": ("LMDB", (300, 9), lambda records: write_lmdb(records, 0)),
    "large values": ("LMDB", (30, 70), lambda records: write_lmdb(records, 0)),
    "deep tree": ("LMDB", (120, 3, 400), lambda records: write_lmdb(records, 0)),
    "LMDB 1.0": ("LMDB", (40, 50, 400), lambda records: write_lmdb(records, 1)),
    "LevelDB's log": ("LEVELDB", (100, 30), lambda records: write_leveldb(records, False)),
    "LevelDB's tables": ("LEVELDB", (100, 30), lambda records: write_leveldb(records, True)),
}


def damage(path, seed):
    """Returns how many bytes have changed."""
    draw, clean = random.Random(seed), path.read_bytes()
    content, pages = bytearray(clean), range(0, len(clean), PAGE)
    page, other = draw.choice(pages), draw.choice(pages)
    # Headers are at a page's start, and an LMDB's nodes at its end.
    at = page + draw.choice([draw.randrange(40), draw.randrange(160), draw.randrange(PAGE)])
    at = draw.choice([at, at, page + PAGE - draw.randrange(1, 60)]) % len(clean)
    match seed % 8:
        case 0:
            del content[at:]
        case 1:
            content[at:] = bytes(len(clean) - at)
        case 2:
            content[page : page + PAGE] = draw.choice([bytes, draw.randbytes])(PAGE)
        case 3:
            content[page : page + PAGE] = clean[other : other + PAGE].ljust(PAGE)
        case 4:
            content[at : at + 8] = draw.choice([bytes(8), b"\xff" * 8, draw.randbytes(8)])
        case _:
            content[at] ^= 1 << draw.randrange(8)
    path.write_bytes(content[: len(clean)])
    return sum(a != b for a, b in zip(content, clean, strict=False))


def try_database(backend, records, seed):
    """Whether the damage was refused. An LMDB has no checksums, so a pixel may change unseen."""
    folder = Path(shutil.copytree("clean", f"db{seed}"))
    files = (x for x in folder.iterdir() if x.stat().st_size and x.name[:3].lower() != "loc")
    files = sorted(x for x in files if not x.name.startswith("LOG"))
    changed = damage(random.Random(seed).choice(files), seed)
    try:
        database = open_database(folder, backend)
        # As a resident feed does, which stops at the stated size and never sees the end.
        read = database.fetch(list(islice(database.keys(), database.size)))
    except CaffeError as error:
        assert str(error).startswith(str(folder)), error
        return True
    assert len(read) == len(records), seed
    pairs = ((b"".join(a), b"".join(b)) for a, b in zip(read, records, strict=True) if a != b)
    wrong = sum(x != y for a, b in pairs for x, y in zip(a, b, strict=False))
    assert wrong <= changed * (backend == "LMDB"), seed
    return False


@pytest.mark.parametrize("kind", DATABASES)
def test_seeded_damage(kind):
    backend, sizes, write = DATABASES[kind]
    write(records := make_records(*sizes))
    assert list(open_database(Path(shutil.copytree("clean", "db")), backend).records()) == records
    assert sum(try_database(backend, records, seed) for seed in SEEDS) > len(SEEDS) / 4


@pytest.mark.parametrize("version", [0, 1])
def test_no_sound_lmdb_is_refused(version):
    """After each of a history of commits, and when compacted."""
    draw, held = random.Random(version), {}
    with lmdb.open("db", 2**26, lib_version=version, sync=False) as env:
        for _ in range(25):
            with env.begin(write=True) as transaction:
                for key in draw.sample(sorted(held), draw.choice([0, len(held) // 2, len(held)])):
                    transaction.delete(key)
                    del held[key]
                for _ in range(draw.randrange(200)):
                    key = draw.randbytes(draw.choice([1, 1, 9, 300]))
                    held[key] = bytes(draw.randrange(draw.choice([2, 300, 9000])))
                    transaction.put(key, held[key])
            index = LmdbIndex(Path("db"))
            with index.file:
                assert list(index.keys()) == sorted(held)
        Path("copy").mkdir()
        env.copy("copy", compact=True)
    assert list(open_database(Path("copy")).records()) == sorted(held.items())


def test_opening_an_lmdb_reads_a_few_pages(monkeypatch):
    write_database(Path("db"), make_records(3000, 9))
    reads, read = [], LmdbIndex._read
    monkeypatch.setattr(LmdbIndex, "_read", lambda *args: reads.append(args) or read(*args))
    database = open_database(Path("db"))
    assert (database.size, next(database.keys())) == (3000, b"00000000") and len(reads) < 10


def test_an_lmdb_cut_while_it_is_open():
    write_database(Path("db"), make_records(300, 9))
    database = open_database(Path("db"))
    keys = list(islice(database.keys(), 300))
    with Path("db/data.mdb").open("rb+") as file:
        file.truncate(2 * PAGE)
    with pytest.raises(CaffeError, match=r"db: .*cut short"):
        database.fetch(keys)


def test_a_cut_leveldb_is_left_as_it_was():
    write_leveldb(make_records(100, 30), in_tables=True)
    (manifest,) = Path("clean").glob("MANIFEST-*")
    whole = manifest.read_bytes()
    manifest.write_bytes(whole[:-1])
    with pytest.raises(CaffeError, match=f"clean: .*{manifest.name} breaks off"):
        open_database(Path("clean"), "LEVELDB")
    manifest.write_bytes(whole.ljust(2**16, b"\0"))  # as a killed early version leaves it
    assert open_database(Path("clean"), "LEVELDB").size == 100


@pytest.mark.parametrize(
    ("kind", "file", "opener"),
    [("small values", "data.mdb", open_lmdb), ("LevelDB's tables", "*.ldb", open_leveldb)],
)
def test_an_exported_script_names_a_damaged_database(kind, file, opener):
    _, sizes, write = DATABASES[kind]
    write(make_records(*sizes))
    (path,) = Path("clean").glob(file)
    content = path.read_bytes()
    path.write_bytes(content[: 2 * PAGE] + bytes(12 * PAGE) + content[14 * PAGE :])
    with pytest.raises(CaffeError, match=r"clean: .*damaged"):
        opener(Path("clean"))


def test_hdf5_that_claims_more_rows_than_memory_holds():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("data", (2**45, 40), "f4", chunks=(5, 40))
    Path("list.txt").write_text("huge.h5")
    with pytest.raises(CaffeError, match=r'huge\.h5: "data" is 35184372088832 x 40'):
        Hdf5Rows(Path("list.txt"), ["data"])


def write_rows(**options):
    with h5py.File("clean.h5", "w") as file:
        file.create_dataset("data", data=np.arange(1, 2001, dtype="f4").reshape(50, 40), **options)
        file.create_dataset("label", data=np.arange(1, 51, dtype="f4"))


def try_hdf5(seed):
    name = shutil.copy("clean.h5", f"{seed}.h5")
    damage(Path(name), seed)
    Path(f"{seed}.txt").write_text(name)
    try:
        rows = Hdf5Rows(Path(f"{seed}.txt"), ["data", "label"])
    except CaffeError as error:
        assert str(error).startswith(name), error
        return True
    assert len(rows.rows) == 50, seed
    return False


@pytest.mark.parametrize("options", [{}, {"chunks": (5, 40), "compression": "gzip"}])
def test_seeded_damage_of_hdf5(options):
    write_rows(**options)
    assert sum(map(try_hdf5, SEEDS))
