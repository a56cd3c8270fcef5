"""Preprocessing and labels, through --deploy, other formats and --fold-preprocessing."""

import re
import runpy
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from caffe_compat import TEST, Net, to_torch
from caffe_compat.convert import convert
from caffe_compat.data.names import CLASS_NAMES
from caffe_compat.data.preprocessing import Preprocessing, read_preprocessing
from caffe_compat.proto.binary import read_mean, write_mean
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.text.syntax.strings import quote

from .. import judge
from ..nets import (
    REPOSITORY,
    chain,
    conv,
    data,
    dims,
    layer,
    linear,
    make_database,
    pool,
    refusal,
    run,
)

BODY = conv("data -> a", 4) + chain("a", "frozen scale relu") + linear("a -> score", 4)
LOSS = layer("SoftmaxWithLoss", "score label -> loss")
NAMES = ("cat", "crème", "猫", '"); 1/0 #\\')
TORCH = Preprocessing("RGB", (9,), "area", (120, 110, 100), scale=(0.01, 0.02, 0.03), labels=NAMES)
MEAN = np.random.RandomState(0).uniform(90, 150, (3, 8, 9)).astype(np.float32)
CAFFE = Preprocessing(resize=(8, 9), mean_file="m.binaryproto", scale=(0.02,), labels=NAMES)
GREY = Preprocessing("grey", mean=(100,), scale=(0.02,), labels=NAMES)


def write_net(record, body=BODY, size=(6, 6)):
    """A deploy net with weights, a mean file and a photo."""
    shape = (1, 1 if record.channels == "grey" else 3, *size)
    carried = f"python_param {{ param_str: {quote(record.text())} }}"
    source = layer("Input", "-> data", f"input_param {{ {dims(shape)} }} {carried}")
    Path("net.prototxt").write_text(source + body, "utf-8")
    Net("net.prototxt", TEST).save("net.caffemodel")
    write_mean("m.binaryproto", MEAN)
    cv2.imwrite("cat.png", np.random.RandomState(1).randint(256, size=(23, 37, 3), dtype=np.uint8))


def record_in(path):
    source = read_net(path).layers[0]
    return read_preprocessing(source)


def prepared(path, size=(6, 6)):
    record = record_in(path).with_mean_image(read_net(path).layers[0])
    mean, scale = record.mean_and_scale(size)
    return ((record.pixels(Path("cat.png").read_bytes(), size) - mean) * scale)[None]


@pytest.mark.parametrize(
    "transform",
    [
        'mean_file: "m.binaryproto" scale: 0.02 crop_size: 5',
        "mean_value: [1, 2, 3] crop_size: 6",
        "scale: 0.5",
    ],
)
def test_the_record_gives_what_the_data_layer_gave(transform):
    write_net(GREY)
    Path("list.txt").write_text("cat.png 0\n")
    options = 'source: "list.txt" batch_size: 1 new_height: 8 new_width: 9'
    options = f"image_data_param {{ {options} }} transform_param {{ {transform} }}"
    Path("train.prototxt").write_text(layer("ImageData", "-> data label", options) + BODY + LOSS)
    net = Net("train.prototxt", TEST)
    net.forward()
    convert("train.prototxt", "out/deploy.prototxt", deploy=True)
    Path("m.binaryproto").unlink()
    convert("out/deploy.prototxt", "moved/deploy.yaml")
    shutil.rmtree("out")
    expected = net.blobs["data"].data
    assert np.array_equal(prepared("moved/deploy.yaml", expected.shape[2:]), expected)


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("db", {}, Preprocessing(resize=(8, 9))),
        ("db", {"shape": (1, 8, 8)}, Preprocessing("grey", (8, 8))),
        ("db", {"shape": (3, 8, 30), "form": "png", "growth": 2}, Preprocessing(resize=(9,))),
        ("cifar10_test_lmdb", {}, Preprocessing("RGB", (8, 9), labels=CLASS_NAMES["cifar10"])),
    ],
)
def test_a_database_tells_its_size_and_order(source, options, expected):
    make_database(source, **options)
    Path("train.prototxt").write_text(data("crop_size: 6", source=source) + BODY + LOSS)
    convert("train.prototxt", "deploy.prototxt", deploy=True)
    assert record_in("deploy.prototxt") == expected


def test_what_no_record_can_say_is_printed():
    make_database(shape=(2, 8, 9))
    Path("train.prototxt").write_text(data("crop_size: 6 scale: 0.5") + BODY + LOSS)
    notes = convert("train.prototxt", "deploy.prototxt", deploy=True).notes
    assert "as its data layer did: multiply by 0.5; crop the centre 6 x 6." in notes[-1]
    assert record_in("deploy.prototxt") is None


def test_caffe_and_opencv_load_it_and_compute_the_same():
    write_net(TORCH)
    convert("net.prototxt", "folded.prototxt", "net.caffemodel", fold_batchnorm=True)
    assert record_in("folded.prototxt") == TORCH
    text, x = Path("folded.prototxt").read_text("utf-8"), prepared("folded.prototxt")
    assert '\n      "channels: RGB\\n"\n' in text
    Path("plain.prototxt").write_text(re.sub(r"(?s)python_param {.*?\n  }", "", text))
    ours = [
        Net(name, "folded.caffemodel", TEST).forward(data=x)["score"]
        for name in ("folded.prototxt", "plain.prototxt")
    ]
    assert np.array_equal(*ours)
    Path("load.py").write_text(
        "import caffe, cv2\n"
        "print(list(caffe.Net('folded.prototxt', caffe.TEST, weights='folded.caffemodel').blobs))\n"
        "print(cv2.dnn.readNetFromCaffe('folded.prototxt', 'folded.caffemodel').empty())\n"
    )
    assert judge.printed("load.py").split("\n")[:2] == ["['data', 'a', 'score']", "False"]


@pytest.mark.parametrize("record", [TORCH, CAFFE, GREY])
def test_exports_prepare_an_image_alike(record, capsys):
    write_net(record, linear("data -> score", 4))
    expected = prepared("net.prototxt")
    for name in "model.onnx", "model.py":
        convert("net.prototxt", name, "net.caffemodel")
    Path("m.binaryproto").unlink()
    page = (REPOSITORY / "docs/preprocessing.md").read_text("utf-8")
    Path("recipe.py").write_text(re.findall(r"(?s)```python\n(.*?)```", page)[0])
    recipe, source = runpy.run_path("recipe.py"), runpy.run_path("model.py")
    assert np.array_equal(recipe["prepare"]("cat.png"), expected)
    assert np.array_equal(source["prepare"]("cat.png"), expected)
    assert tuple(source["LABELS"]) == NAMES
    assert (
        capsys.readouterr().out == NAMES[source["load"]()(torch.tensor(expected)).argmax()] + "\n"
    )


UNPADDED = conv("data -> a", 4, "kernel_size: 3 bias_term: false")


@pytest.mark.parametrize(
    ("record", "body", "added"),
    [
        (TORCH, UNPADDED, []),
        (TORCH, linear("data -> a", 3), []),
        (GREY, UNPADDED, []),
        (Preprocessing("RGB", scale=(0.1,)), BODY, []),
        (TORCH, layer("Split", "data -> x") + UNPADDED.replace('"data"', '"x"'), []),
        (TORCH, BODY, ["Scale"]),
        (TORCH, UNPADDED + conv("data -> b", 2), ["Scale"]),
        (CAFFE, UNPADDED, ["Scale"]),
        (GREY, pool("data -> a"), ["Scale"]),
        (TORCH, conv("data -> a", 3, "kernel_size: 3 pad: 1 group: 3"), ["Convolution"]),
        (TORCH, chain("data", "relu") + UNPADDED, ["Convolution"]),
        (TORCH, UNPADDED + pool("data -> data_rgb"), ["Convolution"]),
        (CAFFE, pool("data -> a"), ["Scale", "Scale"]),
    ],
)
def test_a_folded_net_takes_raw_pixels(record, body, added):
    write_net(record, body)
    convert("net.prototxt", "raw.prototxt", "net.caffemodel", fold_preprocessing=True)
    order = "grey" if record is GREY else "BGR"
    raw = Preprocessing(order, record.resize, record.interpolation, labels=record.labels)
    assert record_in("raw.prototxt") == raw
    old, new = ([x.param.type for x in read_net(f"{n}.prototxt").layers] for n in ("net", "raw"))
    assert new == [old[0], *added, *old[1:]]
    outputs = (
        to_torch(f"{n}.prototxt", f"{n}.caffemodel")(torch.tensor(prepared(f"{n}.prototxt")))
        for n in ("net", "raw")
    )
    torch.testing.assert_close(*outputs, rtol=1e-5, atol=1e-5)


def test_weights_for_other_pixels_are_doubted():
    write_net(TORCH, linear("data -> score", 4))
    run("convert net.prototxt raw.prototxt -weights net.caffemodel --fold-preprocessing")

    def is_doubted(command):
        return any("is for other pixels" in line for line in run(command))

    assert not is_doubted("classify cat.png -model raw.prototxt -weights raw.caffemodel")
    assert is_doubted("classify cat.png -model net.prototxt -weights raw.caffemodel")
    assert is_doubted("convert raw.prototxt raw.json -weights net.caffemodel")


def test_flags_make_or_mend_a_record():
    write_net(TORCH, conv("data -> a", 2) + pool("a -> b", "global_pooling: true"))
    Path("names.txt").write_text("a\nb\n")
    run("convert net.prototxt a.json --labels names.txt --bgr --mean m.binaryproto --scale 1,2,4")
    expected = "BGR", (9,), "area", (0,), "a.mean.binaryproto", None, (1, 2, 4), ("a", "b")
    assert record_in("a.json") == Preprocessing(*expected)
    assert np.array_equal(read_mean("a.mean.binaryproto"), MEAN)
    convert("a.json", "b.prototxt", input_shapes={"": (1, 3, 12, 12)})
    assert record_in("b.prototxt").resize == (18,)
    assert "4 names, for 2 classes" in refusal("convert net.prototxt c.json --rgb")
    assert "cannot give" in refusal("convert a.json c.json --resize 5")
    assert "needs the net's weights" in refusal("convert a.json c.json --fold-preprocessing")


def test_version_1_stays_readable():
    record = record_in(REPOSITORY / "tests/formats/1/preprocessing.prototxt")
    assert record == TORCH
    metadata = Preprocessing.parse((REPOSITORY / "tests/formats/1/preprocessing.json").read_text())
    assert metadata.mean_image.tolist() == [[[1, 2], [3, 4.5]]]
