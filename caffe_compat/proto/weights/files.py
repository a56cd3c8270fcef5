"""Weights files of every format."""

from pathlib import Path

from ...errors import CaffeError
from ...files import StrPath
from ..binary import check_start
from . import arrays, caffemodel, hdf5
from .keyed import from_flat, to_flat
from .stored import Weights

HDF5_EXTENSIONS = (".h5", ".hdf5")


def read_weights(path: StrPath) -> Weights:
    """HDF5 is known by its content, as in Caffe, and other libraries' formats by extension."""
    if str(path).removesuffix(".h5").endswith(".solverstate"):
        raise CaffeError(f"{path}: -weights takes a .caffemodel; a .solverstate goes to -snapshot")
    check_start(path)
    if hdf5.is_hdf5(path):
        return hdf5.read_model(path)
    if read := arrays.READERS.get(Path(path).suffix.lower()):
        return from_flat(*read(path), path)
    return caffemodel.read(path)


def write_weights(path: Path, weights: Weights) -> None:
    if write := arrays.WRITERS.get(path.suffix.lower()):
        write(path, *to_flat(weights))
    elif path.suffix.lower() in HDF5_EXTENSIONS:
        hdf5.write_model(path, weights)
    else:
        caffemodel.write(path, weights)
