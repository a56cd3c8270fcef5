"""Folders of classes, as people keep them."""

import os
import unicodedata

import pytest

from caffe_compat.data.folders import class_name, find_label, image_files, scan_classes
from caffe_compat.errors import CaffeError


def lay_out(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()
    return root


def counts(folders):
    return {
        part: {name: len(images) for name, images in classes.items()}
        for part, classes in folders.parts.items()
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/1.JPG a/2020/2.png b/1.webp c/", {"train": {"a": 2, "b": 1, "c": 0}}),
        ("zip/zip/a/1.jpg zip/zip/b/1.jpg __MACOSX/zip/a/1.jpg", {"train": {"a": 1, "b": 1}}),
        ("a/1.jpg a/._1.jpg .cache/1.jpg a/@eaDir/1.jpg", {"train": {"a": 1}}),
        ("A/1.jpg a/1.jpg", {"train": {"A": 1, "a": 1}}),
        ("train/1.jpg bus/1.jpg", {"train": {"train": 1, "bus": 1}}),
        ("train/steam/1.jpg bus/red/1.jpg", {"train": {"train": 1, "bus": 1}}),
        ("train/1.jpg test_tube/1.jpg", {"train": {"train": 1, "test_tube": 1}}),
        ("Train/a/1.jpg valid/A/1.jpg extra/1.jpg", {"train": {"a": 1}, "val": {"a": 1}}),
        ("train/a/1.jpg train/b/1.jpg test/1.jpg", {"train": {"a": 1, "b": 1}}),
        ("x_train/x_train/a/1.jpg x_test/x_test/a/1.jpg", {"train": {"a": 1}, "test": {"a": 1}}),
        ("a/train/1.jpg a/val/1.jpg b/train/1.jpg", {"train": {"a": 1, "b": 1}, "val": {"a": 1}}),
        ("a/train/1.jpg a/val/1.jpg b/1.jpg", {"train": {"a": 2, "b": 1}}),
        ("a/1.jpg out/solver.prototxt out/1.png x/confusion.csv x/1.png", {"train": {"a": 1}}),
    ],
)
def test_layouts(tmp_path, names, expected):
    assert counts(scan_classes(lay_out(tmp_path, names))) == expected


def test_labels_are_in_natural_order_and_strays_are_listed(tmp_path):
    names = "10/1.jpg 2/1.jpg b/1.jpg C/1.jpg 2/notes.txt loose.jpg 2/Thumbs.db"
    folders = scan_classes(lay_out(tmp_path, names))
    assert folders.labels == ["2", "10", "b", "C"]
    assert [path.name for path in folders.strays] == ["loose.jpg", "notes.txt"]


def test_held_out_images_are_the_least_seen(tmp_path):
    for part in "train", "val", "test":
        lay_out(tmp_path, f"{part}/a/1.jpg")
        assert scan_classes(tmp_path).held_out == {"a": [tmp_path / part / "a/1.jpg"]}


def test_names_have_one_spelling():
    assert class_name(unicodedata.normalize("NFD", " crème\n brûlée")) == "crème brûlée"
    assert class_name(os.fsdecode(b"caf\xe9")) == "café"
    found = [find_label(name, ["A", "a", "sea lion"]) for name in ("a", "Sea_Lion", "seal")]
    assert found == [1, 2, None]


def test_a_link_is_followed_but_not_in_a_circle(tmp_path):
    lay_out(tmp_path, "elsewhere/1.jpg photos/a/1.jpg")
    (tmp_path / "photos/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/a/up").symlink_to(tmp_path / "photos")
    assert [path.parent.name for path in image_files(tmp_path / "photos")] == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [("x/1.jpg", "in no subfolder"), ("x/a/1.txt", "no images"), ("y/", "No such"), ("x", "Not a")],
)
def test_folders_without_classes_are_refused(tmp_path, names, cause):
    with pytest.raises(CaffeError, match=cause):
        scan_classes(lay_out(tmp_path, names) / "x")
