"""Resize, and Upsample, which it replaced."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from ...tracing.kernels import LARGEST_MATRIX
from .registry import operator

_Places = Callable[[np.ndarray, int, float], np.ndarray]

# Where the output's cells i lie in an input of n cells, at the scale s.
_PLACES: dict[str, _Places] = {
    "half_pixel": lambda i, n, s: (i + 0.5) / s - 0.5,
    "half_pixel_symmetric": lambda i, n, s: (i + 0.5) / s - 0.5 + (n - len(i) / s) / 2,
    "pytorch_half_pixel": lambda i, n, s: ((i + 0.5) / s - 0.5) * (len(i) > 1),
    "align_corners": lambda i, n, s: i * (n - 1) / max(len(i) - 1, 1),
    "asymmetric": lambda i, n, s: i / s,
    "tf_half_pixel_for_nn": lambda i, n, s: (i + 0.5) / s,
}
_TIE = np.float64(1e-6)  # ONNX Runtime takes a place this near to halfway for a tie
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Resize", "Upsample")
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Sequence[int] | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    how = coordinate_transformation_mode
    if opset < 11:  # the scales were the second input, or an attribute
        scales, how, nearest_mode = scales or roi, "asymmetric", "floor"
    require(how in _PLACES, f"by {how}")
    require(keep_aspect_ratio_policy == "stretch", "that keeps the aspect ratio")
    factors, shape = [1.0] * x.ndim, list(x.shape)
    for i, axis in enumerate(axes or range(x.ndim)):
        factors[axis] = sizes[i] / x.shape[axis] if sizes else float(scales[i])
        # In float32, like ONNX Runtime. ONNX's own inference makes 0.7 of 40 cells 27.
        shape[axis] = sizes[i] if sizes else int(scales[i] * x.shape[axis])
    require(x.ndim in (3, 4, 5) and factors[:2] == [1, 1], "of other axes than the image's")
    require(not antialias or min(factors) >= 1, "with antialias")
    sides = list(zip(x.shape, shape, factors, strict=True))[2:]
    is_whole = all(math.isclose(n * s, m, rel_tol=1e-6) for n, m, s in sides)
    require(is_whole or how != "align_corners", "with align_corners, to no whole size")
    if mode == "nearest":  # in float32 too, since its rounding decides ties
        places = [_PLACES[how](np.arange(m, dtype=np.float32), n, s) for n, m, s in sides]
        return _nearest(x, list(map(_ROUNDINGS[nearest_mode], places)))
    places = [_PLACES[how](np.arange(m), n, s) for n, m, s in sides]
    require(x.ndim < 5, "of volumes")
    if mode == "cubic":
        require(cubic_coeff_a == -0.75 and not (exclude_outside or antialias), "with these cubics")
    for aligned in (False, True) if x.ndim == 4 else ():
        torchs = _PLACES["align_corners" if aligned else "half_pixel"]
        own = [torchs(np.arange(m), n, m / n) for n, m, _ in sides]
        if all(np.allclose(a, b, 0, 1e-5) for a, b in zip(places, own, strict=True)):
            return F.interpolate(x, shape[2:], mode=f"bi{mode}", align_corners=aligned)
    require(mode == "linear", f"in the mode {mode}, by {how} and these scales")
    x = x.matmul(_blending(places[-1], x.shape[-1]).T)
    return _blending(places[0], x.shape[2]).matmul(x) if x.ndim == 4 else x


def _nearest(x: Tensor, cells: Sequence[np.ndarray]) -> Tensor:
    cells = [each.clip(0, n - 1) for each, n in zip(cells, x.shape[2:], strict=True)]
    sizes = list(map(len, cells))
    lines = (torch.arange(float(n))[None, None] for n in x.shape[2:])
    torchs = (F.interpolate(line, m)[0, 0] for line, m in zip(lines, sizes, strict=True))
    if all(map(np.array_equal, cells, torchs)):
        return F.interpolate(x, sizes, mode="nearest")
    for axis, each in enumerate(cells, 2):
        x = x.index_select(axis, torch.from_numpy(each).long())
    return x


def _blending(places: np.ndarray, size: int) -> Tensor:
    """Each output cell's share of each of the input's."""
    require(len(places) * size <= LARGEST_MATRIX, "of so large an image")
    distances = np.abs(places.clip(0, size - 1)[:, None] - np.arange(size))
    return torch.from_numpy(np.maximum(1 - distances, 0)).float()
