"""Weights from one format to another. They are read back, and must be equal bit for bit."""

import zlib
from pathlib import Path

from ..errors import CaffeError, printable
from ..files import StrPath
from ..proto.named import is_plain_key
from ..proto.stored import Weights, numbered
from ..proto.weights import read_weights, write_weights


def convert_weights(source: StrPath, path: Path, notes: list[str]) -> float:
    weights = read_weights(source)
    if not weights.holders():
        raise CaffeError(f"{source}: it holds no weights")
    expected = write_checked(path, weights, notes)
    del weights  # so that the two need not fit in memory together
    return check_written(path, expected)


def write_checked(path: Path, weights: Weights, notes: list[str]) -> object:
    """Returns what `check_written` expects."""
    write_weights(path, weights)
    if path.suffix.lower() in (".h5", ".hdf5"):
        names = numbered((layer.name, layer) for layer in weights.holders())
        if lost := [name for (name, repeat), _ in names if repeat or not is_plain_key(name)]:
            notes.append(
                f"Real Caffe would pass over {len(lost)} layer(s) of an HDF5 file, such as "
                f'"{printable(lost[0])}", for their names; give it a .caffemodel'
            )
    return _fingerprint(weights)


def check_written(path: Path, expected: object) -> float:
    if _fingerprint(read_weights(path)) != expected:
        raise CaffeError(f"{path}: it does not read back as the weights that were converted")
    return 0


def _fingerprint(weights: Weights) -> object:
    return [
        (layer.name, [(blob.shape, zlib.crc32(blob.data.data)) for blob in layer.blobs])
        for layer in weights.holders()
    ]
