"""What can be known of Windows without it."""

import os
import subprocess
import sys
from pathlib import Path

import lmdb
import pytest

from caffe_compat.data.database import open_database, write_database
from caffe_compat.errors import is_out_of_memory

from ..nets import REPOSITORY


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_command_and_the_api_run_without_what_windows_lacks():
    tour = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-m", "tests.windows.tour"],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        encoding="cp1252",
    )
    assert tour.stdout.endswith("The tour is over.\n"), tour.stderr[-3000:]
    assert "Windows refuses" not in tour.stderr and not list(Path().rglob("*.partial"))


def test_an_lmdb_keeps_none_of_its_spare_map(monkeypatch):
    """Windows makes the file as large as the map, as `writemap` does anywhere."""
    records, real_open = [(b"%d" % i, bytes(3000)) for i in range(10)], lmdb.open
    with monkeypatch.context() as patch:
        patch.setattr(lmdb, "open", lambda *args, **kw: real_open(*args, **kw, writemap=True))
        write_database(Path("db"), records)
    database = open_database(Path("db"))
    assert Path("db/data.mdb").stat().st_size == database.stored_bytes < 2**19
    assert list(database.records()) == records


def test_its_words_for_a_lack_of_memory():
    said = "DefaultCPUAllocator: not enough memory: you tried to allocate 8589934592 bytes."
    assert is_out_of_memory(RuntimeError(said))
