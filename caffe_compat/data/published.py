"""The standard data sets in their publishers' formats: downloading and reading them."""

import gzip
import hashlib
import math
import struct
import tarfile
import urllib.request
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..files import Output, make_folder, read_bytes

# "train" and "test", each as uint8 images (N x C x H x W) and labels.
Splits = dict[str, tuple[np.ndarray, np.ndarray]]

_DAMAGE = (OSError, EOFError, tarfile.TarError, zlib.error)


@dataclass(frozen=True)
class Download:
    url: str
    md5: str  # the checksum that the publishers give


def fetch(downloads: Sequence[Download], folder: Path) -> Path:
    """Download into `folder` whatever is not already there, whole."""
    for download in downloads:
        path = folder / download.url.rpartition("/")[2]
        if not path.exists() or _md5(path.read_bytes()).hexdigest() != download.md5:
            make_folder(folder)
            Output(path).write(_download(download))
    return folder


def _md5(data: bytes = b"") -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)


def _download(download: Download) -> Iterator[bytes]:
    from rich.console import Console  # slow to import
    from rich.progress import DownloadColumn, Progress

    checksum, name = _md5(), download.url.rpartition("/")[2]
    columns = (*Progress.get_default_columns(), DownloadColumn())
    try:
        with (
            urllib.request.urlopen(download.url, timeout=30) as response,
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            task = progress.add_task(name, total=response.length)
            while chunk := response.read(1 << 18):
                checksum.update(chunk)
                progress.advance(task, len(chunk))
                yield chunk
    except (OSError, HTTPException) as error:
        raise CaffeError(
            f"cannot download {download.url}: {getattr(error, 'reason', error)}. "
            "With the published files in a folder, use --from DIR"
        ) from None
    if checksum.hexdigest() != download.md5:
        raise CaffeError(f"{download.url}: the download is damaged (wrong checksum); try again")


def _search(folder: Path, name: str) -> Path | None:
    """A file in the folder, or in the subfolder that unpacking an archive makes."""
    found = (*folder.glob(name), *sorted(folder.glob(f"*/{name}")))
    return next(filter(Path.is_file, found), None)


def _find(folder: Path, *names: str) -> Path:
    """The first of these files that exists."""
    path = next(filter(None, (_search(folder, name) for name in names)), None)
    if not path:
        raise CaffeError(f"{folder}: found no {' or '.join(names)}")
    return path


def _uncompressed(path: Path) -> bytes:
    try:
        return (gzip.decompress if path.suffix == ".gz" else bytes)(read_bytes(path))
    except _DAMAGE as error:
        raise CaffeError(f"{path}: damaged or incomplete ({error})") from None


def read_idx(folder: Path) -> Splits:
    """MNIST's four files."""

    def find(stem: str, ending: str) -> Path:
        # Some unpacking tools turn the hyphen before "idx" into a dot.
        return _find(folder, f"{stem}-{ending}", f"{stem}-{ending}.gz", f"{stem}.{ending}")

    return {
        split: read_idx_pair(find(f"{x}-images", "idx3-ubyte"), find(f"{x}-labels", "idx1-ubyte"))
        for split, x in (("train", "train"), ("test", "t10k"))
    }


def read_idx_pair(image_file: Path, label_file: Path) -> tuple[np.ndarray, np.ndarray]:
    def array(path: Path, axes: int) -> np.ndarray:
        content, header = _uncompressed(path), 4 + 4 * axes
        magic, *shape = struct.unpack(f">{axes + 1}I", content[:header].ljust(header))
        if magic != 0x800 + axes or len(content) != header + math.prod(shape):
            kind = "images" if axes == 3 else "labels"
            raise CaffeError(f"{path}: not an idx file, or an incomplete one; expected {kind}")
        return np.frombuffer(content, np.uint8, offset=header).reshape(shape)

    images, labels = array(image_file, 3), array(label_file, 1)
    if len(images) != len(labels):
        raise CaffeError(f"{image_file}: {len(images)} images, but {len(labels)} labels")
    return images[:, None], labels


def read_cifar(folder: Path, classes: int) -> Splits:
    """The binary version, packed or not. A record is labels, the finest last, then RGB planes."""
    batches = {f"data_batch_{i}.bin": 10_000 for i in range(1, 6)} | {"test_batch.bin": 10_000}
    counts = batches if classes == 10 else {"train.bin": 50_000, "test.bin": 10_000}
    label_bytes = 1 if classes == 10 else 2
    archive = _search(folder, f"cifar-{classes}-binary.tar.gz")
    packed = _unpack(archive) if archive else {}
    parts = []
    for name, count in counts.items():
        path = archive if archive and name in packed else _find(folder, name)
        content = packed[name] if name in packed else _uncompressed(path)
        if len(content) != count * (label_bytes + 3072):
            raise CaffeError(f"{path}: {name} should hold {count} records of CIFAR-{classes}")
        parts.append(np.frombuffer(content, np.uint8).reshape(count, -1))
    return {
        split: (records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1])
        for split, records in (("train", np.concatenate(parts[:-1])), ("test", parts[-1]))
    }


def _unpack(archive: Path) -> dict[str, bytes]:
    try:
        with tarfile.open(archive, "r|gz") as tar:
            members = ((Path(m.name).name, tar.extractfile(m)) for m in tar if m.isfile())
            return {name: file.read() for name, file in members if file}
    except _DAMAGE as error:
        raise CaffeError(f"{archive}: damaged or incomplete ({error})") from None


def read_digits(_: Path) -> Splits:
    """The 8 x 8 digits that come with this package (see digits.md); every fifth is for testing."""
    with files(__package__).joinpath("digits.npz").open("rb") as file, np.load(file) as digits:
        images, labels = digits["images"][:, None], digits["labels"]
    held_out = np.arange(len(labels)) % 5 == 4
    return {
        "train": (images[~held_out], labels[~held_out]),
        "test": (images[held_out], labels[held_out]),
    }
