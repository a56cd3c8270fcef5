"""A PyTorch image classifier with its preprocessing, and the state dicts that fill it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import CaffeError, excerpt
from ..files import StrPath
from ..proto.binary import Shape, check_start, describe
from ..proto.weights.arrays import READERS, read_pt


@dataclass(frozen=True)
class Classifier:
    """It takes (RGB / 255 - mean) / std of the centre of a resized image."""

    module: nn.Module
    shape: Shape  # channels, height and width
    mean: Sequence[float]
    std: Sequence[float]
    crop_fraction: float  # of the shorter side, once that is resized
    interpolation: str  # "bilinear" or "bicubic"
    labels: Sequence[str]  # empty unless the weights are the published ones
    is_trained: bool


def read_state(path: StrPath) -> dict[str, Tensor]:
    check_start(path)
    arrays, _ = READERS.get(Path(path).suffix.lower(), read_pt)(path)
    # DataParallel adds a prefix, and the published DenseNets say "norm.1" for today's "norm1".
    old = r"^module\.|(?<=\.norm)\.(?=[12]\.)|(?<=\.conv)\.(?=[12]\.)"
    dense = any(".denselayer" in key for key in arrays)
    return {
        re.sub(old if dense else r"^module\.", "", key): torch.from_numpy(array)
        for key, array in arrays.items()
    }


def load_state(module: nn.Module, state: dict[str, Tensor], path: StrPath, name: str) -> None:
    ours, theirs = (
        {key: describe(each[key].shape) for key in each if not key.endswith("num_batches_tracked")}
        for each in (module.state_dict(), state)
    )
    if faults := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        lines = [
            f"{excerpt(key)} is {ours.get(key, 'absent')} in {name}, "
            f"but {theirs.get(key, 'absent')} in the file"
            for key in faults[:10]
        ]
        raise CaffeError(f"{path}: {len(faults)} tensor(s) do not fit {name}", *lines)
    module.load_state_dict(state, strict=False)
