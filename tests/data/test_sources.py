"""The other data layers, and the tools that make databases, against real Caffe."""

from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import torch

from caffe_compat import TRAIN, CaffeError
from caffe_compat.data.database import open_database, write_database
from caffe_compat.data.datum import decode_datum, encode_datum
from caffe_compat.proto.binary import write_mean

from .. import judge
from ..compare import SEED, net_matches_caffe, seeded, solver_matches_caffe
from ..nets import (
    AUGMENTED,
    assert_close,
    data,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    refusal,
    run,
    stored,
    write_solver,
)
from .test_standard import records

HEAD = linear("data -> score", 4) + layer("SoftmaxWithLoss", "score label -> loss")
SETTINGS = "base_lr: 0.001 test_iter: 2 test_interval: 4 snapshot: 5"


def write_images(count=7):
    Path("my images").mkdir()
    random = np.random.RandomState(0)
    for i in range(count):
        cv2.imwrite(
            f"my images/{i}.png", random.randint(256, size=(20 + i, 24 - i, 3)).astype(np.uint8)
        )
    Path("list.txt").write_text("".join(f"my images/{i}.png {i % 4}\n" for i in range(count)))


def write_hdf5_files(sizes):
    for i, size in enumerate(sizes):
        with h5py.File(f"{i}.h5", "w") as file:
            file["data"], file["label"] = seeded(str(i), (size, 2, 3)), np.arange(size) % 4
    Path("files.txt").write_text("".join(f"{i}.h5\n" for i in range(len(sizes))))


def write_windows():
    write_images(2)
    write_mean("mean", np.float32(seeded("mean", (3, 12, 12)) * 20 + 100))
    boxes = "1 0.9 2 3 12 15\n2 0.6 0 0 19 9\n3 0.1 5 5 9 19\n0 0 10 1 22 7\n"
    Path("windows.txt").write_text(
        "".join(f"# {i}\n{i}.png\n3\n{20 + i}\n{24 - i}\n4\n{boxes}" for i in range(2))
    )


def images(options, transform="crop_size: 6 mirror: true scale: 0.01"):
    return layer(
        "ImageData",
        "-> data label",
        f'image_data_param {{ source: "list.txt" batch_size: 3 {options} }} transform_param {{ {transform} }}',
    )


def rows(options=""):
    return layer(
        "HDF5Data",
        "-> data label",
        f'hdf5_data_param {{ source: "files.txt" batch_size: 3 {options} }}',
    )


def windows(options, transform):
    options = f'source: "windows.txt" root_folder: "my images/" batch_size: 6 fg_fraction: 0.5 scale: 0.01 {options}'
    return layer(
        "WindowData",
        "-> data label",
        f"window_data_param {{ {options} }} transform_param {{ crop_size: 8 {transform} }}",
    )


SOURCES = {
    "images": (write_images, images("")),
    "shuffled images": (write_images, images("shuffle: true rand_skip: 5")),
    "resized grey images": (
        write_images,
        images(
            "new_height: 9 new_width: 7 is_color: false shuffle: true",
            "mean_value: 100 scale: 0.01",
        ),
    ),
    "one HDF5 file": (lambda: write_hdf5_files([7]), rows()),
    "one shuffled HDF5 file": (lambda: write_hdf5_files([7]), "#\n" + rows("shuffle: true")),
    "shuffled HDF5 files": (lambda: write_hdf5_files([5, 2, 6]), rows("shuffle: true")),
    "windows": (write_windows, windows("", "mean_value: [90, 100, 110]")),
    "windows with context": (
        write_windows,
        windows("context_pad: 2", 'mirror: true mean_file: "mean"'),
    ),
    "square windows": (
        write_windows,
        windows('crop_mode: "square" fg_threshold: 0.8 cache_images: true', "mirror: true"),
    ),
    "LevelDB": (
        lambda: make_database(backend="LEVELDB"),
        data(AUGMENTED).replace("backend: LMDB", "") + "# no test net",
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_training_follows_caffe_and_resumes(name):
    write, source = SOURCES[name]
    write()
    if name == "LevelDB":  # which two programs, or Caffe's two nets, cannot have open at once
        pytest.importorskip("plyvel")
        write_solver("snapshot: 5", source + "\n" + HEAD)
        judge.tool(
            "caffe train -solver solver.prototxt",
            ["net.prototxt"],
            ["run_iter_10.caffemodel", "run_iter_10.solverstate"],
        )
        theirs = stored("run_iter_10")
        run("train -solver solver.prototxt")
        assert_close(stored("run_iter_10"), theirs, 1e-4)
    else:
        solver_matches_caffe(SETTINGS, source + HEAD)
        run("train -solver solver.prototxt")
    unbroken = stored("run_iter_10")
    run("train -solver solver.prototxt -snapshot run_iter_5.solverstate --plain")
    assert_close(stored("run_iter_10"), unbroken, 1e-6)


def test_a_shuffled_database_gives_each_record_once_an_epoch_whether_resident_or_not():
    make_database(count=12, classes=1000)
    Path("net.prototxt").write_text(
        data(batch=12).replace("batch_size", "shuffle: true batch_size")
    )
    streamed, resident = (loaded("net.prototxt", seed=1) for _ in range(2))
    resident.data_layers[0].resident = True
    first, second = (streamed()["label"] for _ in range(2))
    assert not torch.equal(first, second)
    assert (
        sorted(first.tolist())
        == sorted(second.tolist())
        == sorted(decode_datum(v, "as stored")[1] for _, v in records("db"))
    )
    assert all(torch.equal(resident()["label"], labels) for labels in (first, second))


@pytest.mark.parametrize("order", ["shuffle: true", "rand_skip: 7"])
def test_a_net_is_set_up_for_the_first_image_that_it_reads(order):
    write_images()
    source = images(order, "scale: 0.01").replace("batch_size: 3", "batch_size: 1")
    # Several outputs, since a lone sum may cancel down to its own rounding.
    net_matches_caffe(source + linear("data -> score", 4))
    assert loaded("net.prototxt", phase=TRAIN, seed=SEED).shapes[0] != (1, 3, 20, 24)


def test_hdf5_output_appends():
    Path("net.prototxt").write_text(
        inputs(x=(2, 3), t=(2,))
        + layer("HDF5Output", "x t ->", 'hdf5_output_param { file_name: "out.h5" }')
    )
    net, x = loaded("net.prototxt"), torch.randn(2, 2, 3)
    for batch in x:
        net(batch, batch[:, 0])
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["data"], x.view(4, 3, 1, 1))
        assert file["label"].shape == (4, 1, 1, 1)


@pytest.mark.parametrize(
    ("file", "content", "source", "cause"),
    [
        (
            "list.txt",
            "\nimage.png\n",
            images(""),
            "list.txt:2: expected an image's path, then its label",
        ),
        ("list.txt", "gone.png 1", images(""), "cannot read gone.png"),
        ("list.txt", "list.txt 1", images(""), "cannot be decoded"),
        ("files.txt", "files.txt", rows(), "not the HDF5 file expected"),
        (
            "files.txt",
            "0.h5",
            rows().replace('top: "label"', 'top: "labels"'),
            'no array "labels", only data, label',
        ),
        (
            "windows.txt",
            "# 0\na.png\n3\n4\n4\n1\n1 0.9 0 0 x 1",
            windows("", ""),
            "windows.txt:7: not in the format",
        ),
    ],
)
def test_refusal(file, content, source, cause):
    write_hdf5_files([3])
    Path(file).write_text(content)
    Path("net.prototxt").write_text(source)
    with pytest.raises(CaffeError, match=cause):
        loaded("net.prototxt")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--gray",
        "-resize_height 5 --resize_width=6 -check_size",
        "--encoded=true --noshuffle",
        "-encode_type png --gray=false",
    ],
)
def test_convert_imageset(flags):
    write_images(3)
    Path("list.txt").write_text(Path("list.txt").read_text() + "gone.png 0\n")
    assert any(
        "gone.png: left out" in line for line in run(f"convert_imageset {flags} ./ list.txt ours")
    )
    if not judge.ROOT:
        Path("theirs").mkdir()
    judge.tool(f"convert_imageset {flags} ./ list.txt theirs", writes=["theirs/data.mdb"])
    decoded = (
        [(key, *decode_datum(value, "as stored")) for key, value in records(name)]
        for name in ("ours", "theirs")
    )
    np.testing.assert_equal(*decoded)
    assert "already exists" in refusal("convert_imageset ./ list.txt ours")


def test_convert_imageset_shuffles_into_leveldb_and_checks_sizes():
    pytest.importorskip("plyvel")
    write_images(9)
    run("convert_imageset -shuffle -backend leveldb ./ list.txt db")
    names = [key[9:] for key, _ in records("db", "LEVELDB")]
    assert names != sorted(names) == [b"my images/%d.png" % i for i in range(9)]
    assert "1.png is 3 x 21 x 23, and the first 3 x 20 x 24" in refusal(
        "convert_imageset -check_size ./ list.txt other"
    )
    assert not Path("other").exists()


@pytest.mark.parametrize("form", ["raw", "png"])
def test_compute_image_mean(form):
    make_database(form, form=form)
    ours, theirs = (
        run(f"compute_image_mean {form} ours"),
        judge.tool(f"compute_image_mean {form} theirs", writes=["theirs"]),
    )
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    assert [line.replace(": ", ":") for line in ours[-4:]] == [
        line.replace(": ", ":") for line in theirs[-4:]
    ]


def test_a_mean_of_many_images_does_not_drift():
    write_database(
        Path("db"),
        ((b"%06d" % i, encode_datum(np.full((1, 1, 1), 255, np.uint8), 0)) for i in range(80_000)),
    )
    assert run("compute_image_mean db")[-1] == "mean_value channel [0]:255"


@pytest.mark.parametrize("backend", ["LMDB", "LEVELDB"])
def test_databases_of_one_name_in_two_folders_stay_apart(monkeypatch, backend):
    pytest.importorskip("plyvel")
    opened = []
    for count in 3, 4:
        Path("inner").mkdir()
        monkeypatch.chdir("inner")
        make_database(count=count, backend=backend)
        opened.append(open_database(Path("db"), backend))
    assert [database.size for database in opened] == [3, 4]
