"""`evaluate`, on a net that takes each image for the class of its brightest channel."""

import csv
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from caffe_compat import TEST, Net
from caffe_compat.inference import report
from caffe_compat.inference.evaluate import Evaluation, Prediction

from ..nets import SMALL_NET, inputs, layer, linear, make_database, pool, refusal, run

NAMES = ["=bleu é", "$\\x$", "赤"]
EVALUATE = "evaluate -model net.prototxt -weights net.caffemodel"


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of the time."""
    for name in "confusion_picture", "mistakes_picture":
        monkeypatch.setattr(report, name, lambda _: b"")


def write_net(text):
    Path("net.prototxt").write_text(text)
    Net("net.prototxt", TEST).save("net.caffemodel")


def write_photos(**folders):
    """Each folder gets an image for each of these channels."""
    write_net(inputs(data=(2, 3, 4, 4)) + pool("data -> score", "global_pooling: true"))
    Path("names.txt").write_text("\n".join(NAMES), "utf-8")
    for name, channels in folders.items():
        Path("photos", name).mkdir(parents=True)
        for i, channel in enumerate(channels):
            image = np.tile(np.eye(3, dtype=np.uint8)[channel] * (i + 1), (5, 7, 1))
            Path("photos", name, f"{i}.png").write_bytes(cv2.imencode(".png", image)[1])


def table(name):
    with Path("evaluation", name).open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_a_folder_with_some_classes_a_stranger_and_a_broken_image(capsys, caplog):
    write_photos(**{NAMES[0]: [0, 0, 1, 2], NAMES[2]: [2, 2, 0], "unicorn": [0]})
    Path("photos", NAMES[2], "broken.jpg").write_text("<html>")
    run(f"{EVALUATE} photos --labels names.txt")
    out, err = capsys.readouterr().out, caplog.text
    assert "Accuracy: 57.14%, or 4 of 7 images in photos; 2 more were skipped" in out
    assert "broken.jpg" in err
    assert '"unicorn"' in err
    assert table("confusion.csv") == [
        ["class", "'=bleu é", "$\\x$", "赤"],
        ["'=bleu é", "2", "1", "1"],
        ["$\\x$", "0", "0", "0"],
        ["赤", "1", "0", "2"],
    ]
    shares = [row[1:] for row in table("classes.csv")[1:]]
    assert shares == [["4", "0.666667", "0.5"], ["0", "0.0", ""], ["3", "0.666667", "0.666667"]]
    for name in "confusion.png", "mistakes.png":
        assert cv2.imread(f"evaluation/{name}").std() > 10


@pytest.mark.parametrize("folders", [{"0": [0], "02": [2]}, {"a": [0], "b": [1], "c": [2]}])
def test_without_names_folders_count_by_number_or_in_order(folders, capsys, no_pictures):
    write_photos(**folders)
    run(f"{EVALUATE} photos")
    assert f"100.00%, or {len(folders)} of" in capsys.readouterr().out


@pytest.mark.parametrize(("form", "channels"), [("raw", 3), ("png", 1), ("float", 3), ("raw", 2)])
def test_each_test_record_counts_once(form, channels, no_pictures):
    make_database(count=23, shape=(channels, 8, 9), form=form)
    write_net(SMALL_NET.replace("mirror: true", "").replace("batch_size: 6", "batch_size: 23"))
    net = Net("net.prototxt", TEST)
    for blob, value in zip(net.params["batchnorm_a"], (0, 1, 1), strict=True):
        blob.data[...] = value
    net.save("net.caffemodel")
    net.forward()
    Path("net.prototxt").write_text(SMALL_NET)
    run(EVALUATE)
    found = np.array(table("predictions.csv")[1:], float)
    scores = np.exp(net.blobs["score"].data)
    assert found[:, 0].tolist() == list(range(23))
    assert found[:, 1].tolist() == net.blobs["label"].data.tolist()
    assert found[:, 2].tolist() == scores.argmax(1).tolist()
    assert found[:, 3] == pytest.approx(scores.max(1) / scores.sum(1), abs=1e-5)


def test_hdf5_rows_count_once(capsys):
    for name, labels in ("a.h5", [0, 1, 2]), ("b.h5", [0, 0]):
        with h5py.File(name, "w") as file:
            file["x"], file["y"] = np.eye(3)[: len(labels)], labels
    Path("list.txt").write_text("a.h5\nb.h5\n")
    source = layer("HDF5Data", "-> x y", 'hdf5_data_param { source: "list.txt" batch_size: 4 }')
    write_net(source + layer("SoftmaxWithLoss", "x y -> loss"))
    run(EVALUATE)
    assert "80.00%, or 4 of 5" in capsys.readouterr().out
    assert "not an image" in refusal(f"{EVALUATE} --mean 1,2,3")


def test_folders_of_numbers_are_not_shifted(capsys, no_pictures):
    write_photos(**{"01": [0], "02": [1], "03": [2]})
    assert "no subfolder is named" in refusal(f"{EVALUATE} photos --labels names.txt")
    Path("names.txt").write_text("1\n2\n3\n")
    run(f"{EVALUATE} photos --labels names.txt")
    assert "100.00%, or 3 of 3" in capsys.readouterr().out


def test_tables_spell_names_as_they_are(no_pictures):
    write_photos(**{"می\u200cروم": [0], "café\u202fnoir": [1], "c": [2]})
    Path("names.txt").write_bytes("می\u200cروم\n".encode() + b"caf\xe9 noir\nc")
    run(f"{EVALUATE} photos --labels names.txt")
    rows = table("predictions.csv")[1:]
    assert [row[1] for row in rows if Path(row[0]).is_file()] == ["c", "café noir", "می\u200cروم"]


@pytest.mark.parametrize(
    "tail", ["", layer("Sigmoid", "score -> p") + layer("Flatten", "p -> prob")]
)
def test_a_net_tied_to_its_batch_and_with_one_score(tail, capsys, no_pictures):
    write_photos(no=[0, 0, 0], yes=[1, 1])
    reshape = layer("Reshape", "data -> a", "reshape_param { shape { dim: [1, -1] } }")
    write_net(inputs(data=(1, 3, 1, 1)) + reshape + linear("a -> score", 1) + tail)
    net = Net("net.prototxt", TEST)
    weight, bias = net.params["innerproduct_score"]
    weight.data[...], bias.data[...] = [-1, 1, 0], 0
    net.save("net.caffemodel")
    run(f"{EVALUATE} photos")
    assert "100.00%, or 5 of 5" in capsys.readouterr().out


def test_a_thousand_classes_fit_a_screen():
    pairs = [(x, x) for x in range(1000)] + [(700, 900)] * 3 + [(x, x + 1) for x in range(0, 99, 2)]
    predictions = [Prediction("", x, y, 1, 0, int(x != y)) for x, y in pairs]
    result = Evaluation("", [f"a long name {x}" for x in range(1000)], predictions, 0, [], "BGR")
    lines = report.report(result).split("\n")
    assert len(lines) < 50
    assert max(map(len, lines)) <= 100
    rows, columns, counts = result.excerpt(12)
    assert counts[rows.index(700), columns.index(900)] == 3
    assert counts.sum() == sum(x in rows for x, _ in pairs)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "it has no test data; give a folder"),
        ("photos --out photos/a", "holds images of photos"),
        ("photos -weights ,", "names no file"),
        ("--rgb", "are for a folder"),
        ("photos", "it has 2 classes, and the net 3 without names"),
        ("photos --labels names.txt", "no subfolder is named after a class"),
        ("photos --labels net.prototxt", "2 names, for 3 classes"),
    ],
)
def test_evaluate_refuses(flags, cause):
    write_photos(a=[0], b=[1])
    assert cause in refusal(f"{EVALUATE} {flags}")
    assert not Path("evaluation").exists()


def test_classify_takes_folders_and_the_record(capsys):
    write_photos(a=[0], b=[2])
    Path("photos/a/broken.png").write_text("")
    run("convert net.prototxt rgb.prototxt --rgb --labels names.txt --scale 0.5")
    capsys.readouterr()
    for flags, expected in ("", "0.5000 赤 0.5000 =bleu é"), ("--bgr", "0.5000 =bleu é 0.5000 赤"):
        run(f"classify -model rgb.prototxt -weights net.caffemodel photos --top 1 {flags}")
        lines = capsys.readouterr().out.splitlines()
        assert lines[::2] == [str(Path("photos", name, "0.png")) for name in "ab"]
        assert " ".join("".join(lines[1::2]).split()) == expected
