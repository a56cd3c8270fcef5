"""Weights in another format. They are read back, and must be equal bit for bit."""

import zlib
from pathlib import Path

from ..errors import CaffeError, printable
from ..proto.weights.files import HDF5_EXTENSIONS, read_weights, write_weights
from ..proto.weights.keyed import is_plain_key
from ..proto.weights.stored import Weights, numbered


def save_weights(path: Path, weights: Weights, notes: list[str]) -> float:
    """Returns the largest difference, which is 0."""
    if not weights.holders():
        raise CaffeError(f"{weights.path}: it holds no weights")
    if not weights.is_in_order:
        raise CaffeError(
            f"{weights.path}: only a net can tell which blob each key is; convert the net, "
            "with this file as -weights. A PyTorch model's own weights need from_torch"
        )
    if weights.has_module_keys and any("_" in layer.name for layer in weights.holders()):
        notes.append(
            "A state dict has _ for each dot in a layer's name, and numbers repeated names. "
            "If the net has such names, convert the net, with this file as -weights"
        )
    if path.suffix.lower() in HDF5_EXTENSIONS:
        names = dict(numbered((layer.name, None) for layer in weights.holders()))
        if lost := [name for name, repeat in names if repeat or not is_plain_key(name)]:
            notes.append(
                f"Real Caffe cannot find {len(lost)} of these layers in an HDF5 file by their "
                f'names, such as "{printable(lost[0])}"; give it a .caffemodel'
            )
    write_weights(path, weights)
    expected = _fingerprint(weights)
    del weights  # so that the two need not be in memory together
    if _fingerprint(read_weights(path)) != expected:
        raise CaffeError(f"{path}: not written, as it does not read back as its source")
    return 0


def _fingerprint(weights: Weights) -> object:
    return [
        (layer.name, [(blob.shape, zlib.crc32(blob.data.data)) for blob in layer.blobs])
        for layer in weights.holders()
    ]
