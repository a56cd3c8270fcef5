"""Fillers, drawing from the random stream exactly as Caffe's do."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ..ops.fillers import bilinear_, fan
from ..proto.binary import Shape, describe
from ..proto.origin import suggestion
from ..proto.schema import FillerParameter, enum_name
from ..rng.stream import RandomStream

f32 = np.float32


def _constant(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    return np.full(shape, filler.value, f32)


def _uniform(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    return stream.uniform(math.prod(shape), filler.min, filler.max)


def _gaussian(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    values = stream.normal(math.prod(shape), filler.mean, filler.std)
    if filler.sparse >= 0:
        values *= stream.bernoulli(values.size, f32(filler.sparse) / f32(shape[0]))
    return values


def _positive_unitball(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    rows = stream.uniform(math.prod(shape), 0, 1).reshape(shape[0] if shape else 1, -1)
    return rows / rows.cumsum(1)[:, -1:]  # cumsum adds in Caffe's order; sum does not


def _fan(filler: FillerParameter, shape: Shape) -> np.float32:
    return f32(fan(shape, enum_name(filler, "variance_norm")))


def _xavier(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    bound = math.sqrt(f32(3) / _fan(filler, shape))
    return stream.uniform(math.prod(shape), -bound, bound)


def _msra(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    return stream.normal(math.prod(shape), 0, math.sqrt(f32(2) / _fan(filler, shape)))


def _bilinear(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    return bilinear_(torch.from_numpy(np.empty(shape, f32))).numpy()


FILLERS: dict[str, Callable[[FillerParameter, Shape, RandomStream], np.ndarray]] = {
    "bilinear": _bilinear,
    "constant": _constant,
    "gaussian": _gaussian,
    "msra": _msra,
    "positive_unitball": _positive_unitball,
    "uniform": _uniform,
    "xavier": _xavier,
}


def fill(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    return FILLERS[filler.type](filler, shape, stream).reshape(shape)


def check_filler(filler: FillerParameter, shape: Shape) -> None:
    """Raise ValueError unless `fill` can fill this shape."""
    kind = filler.type
    if kind not in FILLERS:
        raise ValueError(f'there is no filler "{kind}"{suggestion(kind, FILLERS)}')
    if filler.sparse != -1 and kind != "gaussian":
        raise ValueError(f"only the gaussian filler can be sparse, not {kind}")
    if filler.sparse != -1 and not (shape and 0 <= filler.sparse <= shape[0]):
        raise ValueError(f"sparse must be from 0 to the first size of {describe(shape)}")
    if kind == "uniform" and not 0 <= filler.max - filler.min < float(np.finfo(f32).max) / 2:
        raise ValueError("a uniform filler needs finite bounds, with min at most max")
    if kind == "gaussian" and not filler.std > 0:
        raise ValueError("a gaussian filler needs a positive std")
    if kind == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise ValueError(f"the bilinear filler needs square 2-D kernels, not {describe(shape)}")
