"""The standard data sets, and their conversion to LMDBs and a mean file."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..glog import log
from ..proto.binary import write_mean
from ..proto.origin import Origin, not_found
from .convert import mean_image, numbered_records
from .database import open_database, write_database
from .published import Download, Splits, fetch, read_cifar, read_digits, read_idx

MAX_PAD = 64


@dataclass(frozen=True)
class DataSet:
    read: Callable[[Path], Splits]
    key_digits: int
    downloads: tuple[Download, ...] = ()


def _idx_files(site: str, *checksums: str) -> tuple[Download, ...]:
    names = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
    return tuple(Download(site + name, md5) for name, md5 in zip(names, checksums, strict=True))


def _cifar(classes: int, md5: str) -> DataSet:
    archive = Download(f"https://www.cs.toronto.edu/~kriz/cifar-{classes}-binary.tar.gz", md5)
    return DataSet(partial(read_cifar, classes=classes), key_digits=5, downloads=(archive,))


def _read_held_out(folder: Path) -> Splits:
    """CIFAR-10 without its test set: the last 5,000 training images take that one's place."""
    images, labels = read_cifar(folder, classes=10)["train"]
    return {"train": (images[:-5000], labels[:-5000]), "test": (images[-5000:], labels[-5000:])}


_CIFAR10 = _cifar(10, "c32a1d4ab5d03f1284b67883e8d87530")

DATA_SETS = {
    "cifar10": _CIFAR10,
    "cifar10-held-out": replace(_CIFAR10, read=_read_held_out),
    "cifar100": _cifar(100, "03b5dce01913d631647c71ecec9e9cb8"),
    "mnist": DataSet(
        read_idx,
        key_digits=8,
        downloads=_idx_files(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": DataSet(
        read_idx,
        key_digits=8,
        downloads=_idx_files(
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "digits": DataSet(read_digits, key_digits=8),
}


def default_folder(name: str) -> Path:
    """Where Caffe's own examples, and the many nets modelled on them, look."""
    return Path("examples", name)


def make_data_set(name: str, folder: Path, source: Path | None = None, pad: int = 0) -> None:
    """Write whichever of the data set's files `folder` lacks, downloading unless given a source."""
    if not 0 <= pad <= MAX_PAD:
        raise CaffeError(f"--pad must be from 0 to {MAX_PAD}")
    data_set, splits = DATA_SETS[name], None
    for other in DATA_SETS.keys() - {name}:
        if (folder / f"{other}_train_lmdb").exists():
            raise CaffeError(f"{folder} holds {other} and its mean file; choose another --out")
    for split, margin in dict.fromkeys([("train", 0), ("test", 0), ("train", pad)]):
        padded = f"_pad{margin}" if margin else ""
        database = folder / f"{name}_{split}{padded}_lmdb"
        mean = folder / f"mean{padded}.binaryproto"
        if _is_missing(database):
            splits = splits or data_set.read(source or fetch(data_set.downloads, folder))
            images, labels = splits[split]
            images = np.pad(images, [(0, 0), (0, 0), (margin, margin), (margin, margin)])
            write_database(database, numbered_records(images, labels, data_set.key_digits))
        if split == "train" and _is_missing(mean):
            write_mean(mean, mean_image(open_database(database)))


def _is_missing(path: Path) -> bool:
    log.info(f"{'Keeping' if path.exists() else 'Writing'} {path}")
    return not path.exists()


def locate_data(origin: Origin, name: str) -> Path:
    """Find a database or mean file. If a standard one is missing, say which command makes it."""
    if origin.locate(name):
        return origin.find(name)
    missing = Path(name)
    database = re.fullmatch(r"(.+)_(?:train|test)(?:_pad(\d+))?_lmdb", missing.name)
    mean = re.fullmatch(r"mean(?:_pad(\d+))?\.binaryproto", missing.name)
    data_set, pad = database.groups() if database else (missing.parent.name, mean and mean[1])
    if (database or mean) and data_set in DATA_SETS:
        command = ["caffe-compat", "data", data_set, *(["--pad", pad] if pad else [])]
        if missing.parent != default_folder(data_set):
            command += ["--out", missing.parent.as_posix()]
        raise origin.error(f"{not_found(name)}. To make it, run: {shlex.join(command)}")
    return origin.find(name)  # which says where else it might be
