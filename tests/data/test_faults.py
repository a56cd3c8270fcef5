"""Data files as people save them, as downloads and copies spoil them, and interrupted tools."""

import re
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_compat import TRAIN, CaffeError
from caffe_compat.data.database import open_database, write_database
from caffe_compat.data.datum import RawLayout, decode_datum, encode_datum
from caffe_compat.proto.schema import Datum

from ..nets import REPOSITORY, data, loaded, make_database, refusal, run
from .test_sources import images, rows, windows, write_hdf5_files, write_windows
from .test_standard import records

LISTS = {"list.txt": images(""), "files.txt": rows(), "windows.txt": windows("", "")}

SAVED = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last newline": str.strip,
    "tabs": lambda text: re.sub(r" (?=[\d.]+\s)", "\t", text),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
}

IMPOSTORS = {
    "UTF-16": "a.png 1\n".encode("utf-16"),
    "web page": b"\n<!DOCTYPE html>\n<html lang='en'>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n",
}


def batches(text, count=3):
    Path("net.prototxt").write_text(text)
    net = loaded("net.prototxt", phase=TRAIN, seed=1)
    return [net() for _ in range(count)]


@pytest.fixture
def lists():
    """All three kinds, naming files in a folder with a space and an accent."""
    write_windows()
    write_hdf5_files([4, 3])
    folder = Path("my images/été 2")
    folder.mkdir()
    for name in "0.png", "1.png", "0.h5", "1.h5":
        Path("my images" if "png" in name else "", name).rename(folder / name)
    for name in LISTS:
        prefix = "été 2/" if name == "windows.txt" else "my images/été 2/"
        text = re.sub(r"(my images/)?(\d\.(png|h5))", prefix + r"\2", Path(name).read_text())
        Path(name).write_text(text, "utf-8")


@pytest.mark.parametrize("name", LISTS)
def test_a_list_as_people_save_it(lists, name):
    clean, text = batches(LISTS[name]), Path(name).read_text("utf-8")
    for how, save in SAVED.items():
        Path(name).write_bytes(save(text).encode())
        torch.testing.assert_close(batches(LISTS[name]), clean, rtol=0, atol=0, msg=how)


@pytest.mark.parametrize("cause", IMPOSTORS)
def test_an_impostor_is_named(lists, cause):
    make_database()
    files = {"my images/été 2/0.png": images(""), "my images/été 2/0.h5": rows()}
    for name, text in (files | LISTS | {"db/data.mdb": data()}).items():
        Path(name).write_bytes(IMPOSTORS[cause])
        with pytest.raises(CaffeError, match=f"{Path(name).name}.*{cause}"):
            batches(text)


@pytest.mark.parametrize(
    ("name", "spoil", "text", "cause"),
    [
        ("list.txt", lambda x: x[:-5], images(""), "list.txt:2: .*cut short"),
        ("list.txt", lambda x: x.replace(b"g ", b"g,"), images(""), "list.txt:1: .*comma"),
        ("list.txt", lambda x: x.decode().encode("cp1252"), images(""), "save list.txt as UTF-8"),
        ("windows.txt", lambda x: x[:-9], windows("", ""), "windows.txt:20: .*cut short"),
        ("files.txt", lambda x: x[:-3], rows(), "my images/été 2/1.: No such file"),
        ("my images/été 2/1.png", lambda x: x[:200], images(""), '1.png": .*cut short'),
        ("my images/été 2/1.h5", lambda x: x[:999], rows(), "1.h5: .*truncated download"),
    ],
)
def test_a_spoilt_file_is_named(lists, name, spoil, text, cause):
    Path(name).write_bytes(spoil(Path(name).read_bytes()))
    with pytest.raises(CaffeError, match=cause):
        batches(text)


@pytest.mark.parametrize("kept", [0, 10, 4096, 4200, 8192, 50_000, -1])
def test_a_truncated_database_is_named(kept):
    make_database(count=500)
    Path("db/data.mdb").write_bytes(Path("db/data.mdb").read_bytes()[:kept])
    assert "cut short" in refusal("compute_image_mean db")


def test_a_download_that_stopped_in_a_file_of_its_full_size_is_named():
    make_database(count=500)
    content = Path("db/data.mdb").read_bytes()
    Path("db/data.mdb").write_bytes(content[:50_000].ljust(len(content), b"\0"))
    assert "cut short" in refusal("compute_image_mean db")


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("spoil", [lambda x: x[:50], lambda x: x + b"\xff", lambda x: b"junk"])
def test_a_corrupt_record_is_named_by_its_key(spoil, resident):
    good = encode_datum(np.zeros((3, 8, 9), np.uint8), 1)
    write_database(Path("db"), [(b"a", good), (b"b", good), (b"cat\n7", spoil(good))])
    Path("net.prototxt").write_text(data())
    net = loaded("net.prototxt")
    net.data_layers[0].resident = resident
    with pytest.raises(CaffeError, match=r'db: record "cat\\n7": it is not a Datum'):
        net()


@settings(max_examples=150)
@given(
    shape=st.tuples(*[st.integers(1, 7)] * 3),
    label=st.none() | st.integers(-(2**31), 2**31 - 1),
    encoded=st.sampled_from([None, False]),
    tail=st.sampled_from([b"", b"\x38\x01", b"\x08\x09", b"\x28\x05"]) | st.binary(max_size=3),
)
def test_the_shortcut_for_raw_records_agrees_with_protobuf(shape, label, encoded, tail):
    pixels = np.random.RandomState(0).bytes(np.prod(shape))
    sizes = dict(zip(("channels", "height", "width"), shape, strict=True))
    value = Datum(data=pixels, label=label, encoded=encoded, **sizes).SerializeToString() + tail
    out = np.empty((1, *shape), np.uint8)
    labels = RawLayout(shape).copy([memoryview(value)], np.zeros((1, 2), int), out)
    assert labels is not None or tail
    if labels is not None:
        image, number = decode_datum(value, "as stored")
        assert np.array_equal(out[0], image) and labels[0] == np.float32(number)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_streaming_keeps_none_of_the_database_mapped():
    value = encode_datum(np.zeros((3, 32, 32), np.uint8), 0)
    write_database(Path("db"), ((b"%05d" % i, value) for i in range(3000)))
    database = open_database(Path("db"))
    assert len(list(islice(database.records(), 2900))) == 2900
    mapping = Path("/proc/self/smaps").read_text().partition(str(Path("db").resolve()))[2]
    assert int(re.search(r"Rss: +(\d+) kB", mapping)[1]) < 100


# The command, which sends itself the signal after its first commit.
INTERRUPTED = """
import os, sys
from caffe_compat.cli import main
from caffe_compat.data import database

def interrupting(path, batches, write=database._write_lmdb):
    write(path, [next(batches)[:1]])
    os.kill(os.getpid(), int(sys.argv[1]))
    write(path, batches)

database._write_lmdb = interrupting
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    ("command", "made", "count"),
    [
        ("data digits --out out", "out/digits_train_lmdb", 1438),
        ("convert_imageset ./ list.txt out/db", "out/db", 2),
    ],
)
def test_an_interrupted_tool_leaves_nothing_that_looks_finished(
    lists, monkeypatch, command, made, count, stop
):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    stopped = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, str(int(stop)), *command.split()], capture_output=True
    )
    assert stopped.returncode and b"Traceback" not in stopped.stderr
    assert [path.suffix for path in Path("out").iterdir()] == [".partial"] * (
        stop == signal.SIGKILL
    )
    run(command)
    assert len(records(made)) == count
    assert not list(Path("out").glob(".*"))


def test_a_leveldb_that_another_program_has_open_is_not_called_damaged():
    make_database(backend="LEVELDB")
    program = "import plyvel; db = plyvel.DB('db'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(CaffeError, match="that nothing else has open"):
            open_database(Path("db"), "LEVELDB")
        other.communicate(b"\n")
    assert open_database(Path("db"), "LEVELDB").size
