"""Resize, and Upsample, which it replaced."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from .registry import operator

# Where in an input of n cells the output's cells i lie, of which there are m.
_PLACES: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "half_pixel": lambda i, n, m: (i + 0.5) * n / m - 0.5,
    "half_pixel_symmetric": lambda i, n, m: (i + 0.5) * n / m - 0.5,
    "pytorch_half_pixel": lambda i, n, m: ((i + 0.5) * n / m - 0.5) * (m > 1),
    "align_corners": lambda i, n, m: i * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda i, n, m: i * n / m,
    "tf_half_pixel_for_nn": lambda i, n, m: (i + 0.5) * n / m,
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


@operator("Upsample")
def _upsample(x: Tensor, scales: Tensor, mode: str = "nearest") -> Tensor:
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(x, None, scales, opset=11, mode=mode, **dict[str, Any](options))


@operator("Resize")
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Tensor | None = None,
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
    if opset < 11:
        return _upsample(x, roi, mode)
    how, shape = coordinate_transformation_mode, _shape(x, scales, sizes, axes)
    require(how in _PLACES, f"by {how}")
    require(keep_aspect_ratio_policy == "stretch", "that keeps the aspect ratio")
    require(x.ndim in _LINEAR and shape[:2] == [*x.shape[:2]], "of other axes than the image's")
    sides = list(zip(x.shape[2:], shape[2:], strict=True))
    require(not antialias or all(m >= n for n, m in sides), "with antialias")
    places = [_PLACES[how](np.arange(m), n, m) for n, m in sides]
    if mode == "nearest":
        return _nearest(x, [_ROUNDINGS[nearest_mode](each) for each in places])
    require(mode == "linear", f"in the mode {mode}")
    return _linear(x, places)


def _shape(
    x: Tensor, scales: Tensor | None, sizes: Sequence[int] | None, axes: Sequence[int]
) -> list[int]:
    shape = list(x.shape)
    for i, axis in enumerate(axes or range(x.ndim)):
        size = sizes[i] if sizes or scales is None else shape[axis] * float(scales[i])  # type: ignore[index]
        require(abs(size - round(size)) < 1e-4, "by a scale that gives no whole size")
        shape[axis] = round(size)
    return shape


def _nearest(x: Tensor, cells: Sequence[np.ndarray]) -> Tensor:
    cells = [each.clip(0, n - 1) for each, n in zip(cells, x.shape[2:], strict=True)]
    for mode, how in ("nearest", "asymmetric"), ("nearest-exact", "tf_half_pixel_for_nn"):
        if all(map(np.array_equal, cells, map(np.floor, _places_of(how, x, cells)))):
            return F.interpolate(x, list(map(len, cells)), mode=mode)
    for axis, each in enumerate(cells, 2):
        x = x.index_select(axis, torch.from_numpy(each).long())
    return x


def _linear(x: Tensor, places: Sequence[np.ndarray]) -> Tensor:
    sizes, mode = list(map(len, places)), _LINEAR[x.ndim]
    for how in "half_pixel", "align_corners":
        if all(map(np.array_equal, places, _places_of(how, x, places))):
            return F.interpolate(x, sizes, mode=mode, align_corners=how == "align_corners")
    require(all(map(np.array_equal, places, _places_of("asymmetric", x, places))), "to one cell")
    # With the last cell repeated, and one more made, the corners are aligned.
    for axis in range(2, x.ndim):
        x = torch.cat([x, x[(*[slice(None)] * axis, slice(-1, None))]], axis)
    y = F.interpolate(x, [size + 1 for size in sizes], mode=mode, align_corners=True)
    return y[(..., *map(slice, sizes))]


def _places_of(how: str, x: Tensor, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    sides = zip(x.shape[2:], map(len, like), strict=True)
    return [_PLACES[how](np.arange(m), n, m) for n, m in sides]
