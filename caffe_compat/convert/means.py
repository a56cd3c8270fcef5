"""Mean images: .binaryproto and .npy."""

from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..proto.binary import check_start, describe, read_mean, unreadable, write_mean
from ..proto.weights.arrays import NPY_FAULTS


def convert_mean(source: Path, target: Path) -> float:
    mean = _read(source)
    if target.suffix.lower() == ".npy":
        with target.open("wb") as file:
            np.save(file, mean)
    else:
        write_mean(target, mean)
    if not np.array_equal(_read(target), mean, equal_nan=True):
        raise CaffeError(f"{target}: it does not read back as {source}")
    return 0


def _read(path: Path) -> np.ndarray:
    """Channels x height x width."""
    if path.suffix.lower() != ".npy":
        return read_mean(path)
    check_start(path)
    try:
        mean = np.lib.format.open_memmap(path, "r").astype(np.float32, casting="same_kind")
    except NPY_FAULTS:
        raise unreadable(path, ".npy file of numbers") from None
    shape = mean.shape[1:] if mean.shape[:-3] == (1,) else mean.shape
    if len(shape) not in (2, 3) or not mean.size:
        hint = "; one value for each channel goes in mean_value" * (len(shape) == 1)
        raise CaffeError(f"{path}: a mean is one image, but this is {describe(mean.shape)}{hint}")
    if len(shape) == 3 and shape[2] in (1, 3) and shape[0] > 4 and shape[0] == shape[1]:
        hint = "transpose it to channels x height x width"
        raise CaffeError(f"{path}: it is {describe(shape)}, with its channels last; {hint}")
    return np.asarray(mean).reshape(-1, *shape[-2:])
