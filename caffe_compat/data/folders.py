"""Folders of images as people keep them: one subfolder a class, perhaps within train and val."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..errors import CaffeError

Part = Literal["train", "val", "test"]
Classes = dict[str, list[Path]]  # each class's name, and its images

# HEIC is among them, so that whoever decodes it says that it cannot be read.
_IMAGE = re.compile(
    r"(?i)\.(jpe?g|jpe|jfif|jp2|png|bmp|dib|gif|webp|avif|hei[cf]|tiff?|p[bgpn]m|ras)"
)
_CLUTTER = re.compile(r"(?is)\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini|Icon\r")
_PART_WORDS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class ClassFolders:
    parts: dict[Part, Classes]  # a folder that is not split is all "train"
    strays: list[Path]  # files that are not images, and images that are in no class

    @property
    def labels(self) -> list[str]:
        return sorted({name for part in self.parts.values() for name in part}, key=_natural)

    @property
    def held_out(self) -> Classes:
        """What to judge a net by: the test images, or else val, or else all."""
        return self.parts.get("test") or self.parts.get("val") or self.parts["train"]


@dataclass
class _Folder:
    name: str
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    folders: list["_Folder"] = field(default_factory=list)

    def walk(self) -> Iterator["_Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_images(self) -> list[Path]:
        return [image for folder in self.walk() for image in folder.images]

    def unwrapped(self) -> "_Folder":
        """Unpacking an archive often leaves a folder that holds just one other."""
        filled = [folder for folder in self.folders if folder.all_images()]
        return filled[0].unwrapped() if len(filled) == 1 and not filled[0].images else self

    def turned(self) -> "_Folder":
        """With cat/val as val/cat."""
        inner: dict[str, _Folder] = {}
        for outer in self.folders:
            for each in outer.folders:
                turned = inner.setdefault(each.name, _Folder(each.name))
                turned.folders.append(_Folder(outer.name, each.all_images()))
        return _Folder(self.name, folders=list(inner.values()))

    def classes(self) -> Classes:
        classes: Classes = defaultdict(list)
        for folder in self.unwrapped().folders:
            classes[folder.name] += folder.all_images()
        return dict(classes)


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, in the order of their names. There is at least one."""
    return _read_root(folder).all_images()


def scan_classes(folder: Path) -> ClassFolders:
    """Judges by names alone, and opens no image. A class may be empty."""
    root = _read_root(folder)
    top = root.unwrapped()
    parts = _split(top) or _split_within_classes(top) or {"train": root.classes()}
    used = {image for part in parts.values() for images in part.values() for image in images}
    if not used:
        hint = "put each class's images in a subfolder named after it"
        raise CaffeError(f"{folder}: its images are in no subfolder; {hint}")
    files = (path for each in root.walk() for path in each.images + each.others)
    return ClassFolders(parts, [path for path in files if path not in used])


def check_apart(folder: Path, out: Path) -> None:
    """Once `new` or `evaluate` has written in `out`, any images there would be passed over."""
    is_within = out.is_dir() and out.resolve().is_relative_to(folder.resolve())
    if is_within and not _is_project(out) and _read(out, ()).all_images():
        raise CaffeError(f"--out {out} holds images of {folder}; give it a folder of its own")


def class_name(text: str) -> str:
    """One spelling on one line, though macOS stores accents apart and old archives as Latin-1."""
    text = re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), text)
    return " ".join(unicodedata.normalize("NFC", text).split()) or "_"


def find_label(name: str, labels: Sequence[str]) -> int | None:
    """The label with this name, or else the only one that differs in case, `_` or `-` alone."""
    for spell in class_name, _loosely:
        found = [index for index, label in enumerate(labels) if spell(label) == spell(name)]
        if len(found) == 1:
            return found[0]
    return None


def _loosely(name: str) -> str:
    return re.sub("[_-]", " ", class_name(name).casefold())


def _natural(name: str) -> tuple[list[str | int], str]:
    """So that 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", class_name(name).casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _read_root(path: Path) -> _Folder:
    root = _read(path, ())
    if not root.all_images():
        raise CaffeError(f"{path}: it holds no images, such as .jpg or .png files")
    return root


def _read(path: Path, above: Iterable[str]) -> _Folder:
    folder, above = _Folder(class_name(path.name)), {*above, os.path.realpath(path)}
    try:
        names = sorted((entry.name for entry in path.iterdir()), key=_natural)
    except OSError as error:
        raise CaffeError(f"{path}: {error.strerror}") from None
    for entry in (path / name for name in names if not _CLUTTER.fullmatch(name)):
        if not entry.is_dir():
            (folder.images if _IMAGE.fullmatch(entry.suffix) else folder.others).append(entry)
        elif os.path.realpath(entry) not in above and not _is_project(entry):
            folder.folders.append(_read(entry, above))
    return folder


def _is_project(folder: Path) -> bool:
    """What `new` or `evaluate` wrote may lie among the classes."""
    return any(os.access(folder / name, os.F_OK) for name in ("solver.prototxt", "confusion.csv"))


def _split(root: _Folder) -> dict[Part, Classes]:
    """Nothing, if the subfolders are classes: "train" may be the vehicle."""
    filled = [folder for folder in root.folders if folder.all_images()]
    named = [(part, folder.classes()) for folder in filled if (part := _part(folder.name))]
    parts: dict[Part, Classes] = {}
    labels: list[str] = []
    agree = False
    for part, classes in sorted(named, key=lambda pair: pair[0] != "train"):
        if not any(classes.values()):  # such as test images without labels
            continue
        known, exact = list(labels), set(labels)
        for name, images in classes.items():
            index = None if name in exact else find_label(name, known)
            label = name if index is None else known[index]
            parts.setdefault(part, {}).setdefault(label, []).extend(images)
            if label in exact:
                agree = True
            else:
                labels.append(label)
    return parts if agree or len(named) == len(filled) else {}


def _split_within_classes(root: _Folder) -> dict[Part, Classes]:
    parts = _split(root.turned())
    held = sum(len(images) for classes in parts.values() for images in classes.values())
    is_whole = held == sum(len(folder.all_images()) for folder in root.folders)
    return parts if is_whole and "train" in parts and len(parts) > 1 else {}


def _part(name: str) -> Part | None:
    """Of a name such as "Train", "seg_test" or "val2017"."""
    words = re.findall("[a-z]+", name.lower())
    return next((_PART_WORDS[word] for word in words if word in _PART_WORDS), None)
