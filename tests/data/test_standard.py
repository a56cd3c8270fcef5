import functools
import gzip
import hashlib
import struct
import tarfile
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from caffe_compat.data.database import open_database
from caffe_compat.data.datum import decode_datum
from caffe_compat.data.names import DATA_SET_NAMES
from caffe_compat.data.published import Download
from caffe_compat.data.standard import DATA_SETS
from caffe_compat.proto.binary import read_mean

from .. import judge
from ..nets import refusal, run


def records(path, backend="LMDB"):
    return list(open_database(Path(path), backend).records())


def write_idx(folder="published", suffix="", pack=bytes):
    Path(folder).mkdir()
    random = np.random.RandomState(0)
    for stem, count in ("train", 30), ("t10k", 7):
        images = struct.pack(">4i", 2051, count, 5, 4) + random.bytes(count * 20)
        labels = struct.pack(">2i", 2049, count) + bytes(i % 10 for i in range(count))
        Path(folder, f"{stem}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        Path(folder, f"{stem}-labels-idx1-ubyte{suffix}").write_bytes(pack(labels))


def write_cifar(folder, counts, label_bytes):
    Path(folder).mkdir(parents=True)
    for seed, (name, count) in enumerate(counts.items()):
        rows = np.tile(
            np.random.RandomState(seed)
            .randint(256, size=(100, label_bytes + 3072))
            .astype(np.uint8),
            (count // 100, 1),
        )
        rows[:, :label_bytes] %= 10
        rows.tofile(Path(folder, name))
    return rows


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_and_its_mean_are_as_caffes_tools_write_them(suffix, pack):
    write_idx("plain")
    write_idx("published", suffix, pack)
    run("data mnist --from published")
    if not judge.ROOT:
        Path("theirs").mkdir()
    judge.tool(
        "convert_mnist_data plain/train-images-idx3-ubyte plain/train-labels-idx1-ubyte theirs --backend=lmdb",
        writes=["theirs/data.mdb"],
    )
    assert records("examples/mnist/mnist_train_lmdb") == records("theirs")
    judge.tool("compute_image_mean examples/mnist/mnist_train_lmdb mean", writes=["mean"])
    assert Path("examples/mnist/mean.binaryproto").read_bytes() == Path("mean").read_bytes()


@judge.needs_live_caffe
def test_cifar10_and_its_mean_are_as_caffes_tools_write_them():
    write_cifar(
        "bin",
        dict.fromkeys([*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"], 10_000),
        1,
    )
    run("data cifar10 --from bin --out ours")
    judge.tool("convert_cifar_data bin . lmdb")
    judge.tool("compute_image_mean cifar10_train_lmdb mean")
    for split in "train", "test":
        assert records(f"ours/cifar10_{split}_lmdb") == records(f"cifar10_{split}_lmdb")
    assert Path("ours/mean.binaryproto").read_bytes() == Path("mean").read_bytes()


def test_cifar100_takes_the_fine_label_from_the_archive():
    rows = write_cifar("cifar-100-binary", {"train.bin": 50_000, "test.bin": 10_000}, 2)
    Path("download").mkdir()
    with tarfile.open("download/cifar-100-binary.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add("cifar-100-binary")
    run("data cifar100 --from download")
    test = [
        decode_datum(value, "as stored")
        for _, value in records("examples/cifar100/cifar100_test_lmdb")
    ]
    assert [label for _, label in test] == rows[:, 1].tolist()
    assert test[-1][0].tobytes() == rows[-1, 2:].tobytes()


def test_padding_adds_files_beside_the_plain_ones():
    run("data digits")
    assert sum(line.startswith("Keeping") for line in run("data digits --pad 2")) == 3
    plain, padded = (records(f"examples/digits/digits_train{kind}_lmdb") for kind in ("", "_pad2"))
    assert (len(plain), len(padded), len(records("examples/digits/digits_test_lmdb"))) == (
        1438,
        1438,
        359,
    )
    margins = [(0, 0), (2, 2), (2, 2)]
    assert np.array_equal(
        decode_datum(padded[9][1], "as stored")[0],
        np.pad(decode_datum(plain[9][1], "as stored")[0], margins),
    )
    assert np.array_equal(
        read_mean("examples/digits/mean_pad2.binaryproto"),
        np.pad(read_mean("examples/digits/mean.binaryproto"), margins),
    )


@pytest.fixture
def served(monkeypatch):
    """MNIST's downloads, pointed at small files on a local server."""
    write_idx("site", ".gz", gzip.compress)
    server = HTTPServer(
        ("127.0.0.1", 0),
        functools.partial(SimpleHTTPRequestHandler, directory=Path("site").resolve()),
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    downloads = [
        Download(
            f"http://127.0.0.1:{server.server_port}/{p.name}",
            hashlib.md5(p.read_bytes()).hexdigest(),
        )
        for p in sorted(Path("site").iterdir())
    ]
    monkeypatch.setitem(DATA_SETS, "mnist", replace(DATA_SETS["mnist"], downloads=downloads))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield Path("site/t10k-images-idx3-ubyte.gz")
    server.shutdown()
    server.server_close()


def test_download(served):
    run("data mnist")
    assert len(records("examples/mnist/mnist_test_lmdb")) == 7
    served.unlink()
    assert "Writing examples/mnist/mean_pad1.binaryproto" in run("data mnist --pad 1")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(Path.unlink, "use --from DIR"), (lambda path: path.write_text("<html>"), "wrong checksum")],
)
def test_a_bad_download_leaves_nothing(served, spoil, cause):
    spoil(served)
    assert cause in refusal("data mnist")
    assert not list(Path("examples/mnist").iterdir())


def test_the_command_offers_every_data_set():
    assert tuple(DATA_SETS) == DATA_SET_NAMES


def test_refusals():
    write_idx()
    assert "found no data_batch_1.bin" in refusal("data cifar10 --from published")
    run("data digits --out shared")
    assert "holds digits and its mean file" in refusal("data mnist --from published --out shared")
    Path("published/t10k-labels-idx1-ubyte").write_bytes(b"\0\0\x08")
    assert "t10k-labels-idx1-ubyte: not an idx file" in refusal(
        "data fashion-mnist --from published"
    )
