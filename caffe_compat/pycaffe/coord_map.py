"""pycaffe's `coord_map`: how positions in one top of a NetSpec correspond to those in another.

A map is (axis, scale, shift): position x is at scale * x + shift, on each axis after `axis`. The
axis is None where it does not matter.
"""

from typing import Any

import numpy as np

from .net_spec import Function, Top, layers, param_name_dict

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = None, 1, 0

PASS_THROUGH_LAYERS = """AbsVal BatchNorm Bias BNLL Clip Dropout Eltwise ELU Exp Log LRN MVN Power
    PReLU ReLU Scale Sigmoid Split Swish TanH Threshold""".split()  # noqa: SIM905


class UndefinedMapException(Exception):
    """The layer does not keep positions, as InnerProduct does not."""


class AxisMismatchException(Exception):
    """Two maps are of different axes."""


def _options(fn: Function) -> dict[str, Any]:
    """A layer's options, whether given one by one or as its `..._param`."""
    group = param_name_dict().get(fn.type_name, "convolution")
    return fn.params | fn.params.get(f"{group}_param", {})


def conv_params(fn: Function) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The axis, stride, dilated kernel and padding."""
    options = _options(fn)

    def sizes(name: str, default: int) -> np.ndarray:
        stem, both = name.removesuffix("_size"), options.get(name, default)
        if f"{stem}_h" in options or f"{stem}_w" in options:
            return np.array([options.get(f"{stem}_{side}", both) for side in "hw"])
        return np.atleast_1d(both)

    if not (kernel := sizes("kernel_size", 0)).all():  # as in global pooling
        raise UndefinedMapException(f"{fn.type_name} has no kernel size")
    span = (kernel - 1) * sizes("dilation", 1) + 1
    return options.get("axis", 1), sizes("stride", 1), span, sizes("pad", 0)


def crop_params(fn: Function) -> tuple[int, np.ndarray]:
    """The axis and offsets."""
    return _options(fn).get("axis", 2), np.atleast_1d(_options(fn).get("offset", 0))


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"{fn.type_name} does not keep positions")
    axis, stride, span, pad = conv_params(fn)
    centre = (span - 1) / 2 - pad  # of the first window
    if fn.type_name == "Deconvolution":
        return axis, stride, centre
    return axis, 1 / stride, (0 - centre) / stride


def compose(base_map: Map, next_map: Map) -> Map:
    """`next_map`, and then `base_map`."""
    (axis, scale, shift), (next_axis, next_scale, next_shift) = base_map, next_map
    if len({axis, next_axis} - {None}) > 1:
        raise AxisMismatchException(f"one map is of axis {axis}, and the other of {next_axis}")
    return next_axis if axis is None else axis, scale * next_scale, scale * next_shift + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> dict[Top, Map]:
    """The map to a top from each one before it that has such a map, the nearest first."""
    maps, queue = {top: _IDENTITY}, [top]
    for each in queue:
        try:
            step = coord_map(each.fn)
        except UndefinedMapException:
            continue
        # Crop's second bottom only gives a size.
        for bottom in each.fn.inputs[: 1 if each.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = compose(maps[each], step)
                queue.append(bottom)
    return maps


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    sources = _ancestors(top_from)
    for ancestor, onward in _ancestors(top_to).items():
        if ancestor in sources:
            return compose(onward, inverse(sources[ancestor]))
    raise RuntimeError("the two tops are not joined by layers that keep positions")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that lines the first top up with the second. Faults are Caffe's assertions."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    if np.any(scale != 1):
        raise AssertionError(f"cannot crop: the tops differ in scale, by {scale}")
    if np.any(offset < 0) or np.any(offset % 1):
        raise AssertionError(f"cannot crop at an offset of {offset}: it must be whole, from 0 up")
    options = {"axis": 2 if axis is None else axis + 1, "offset": offset.astype(int).tolist()}
    return layers.Crop(top_from, top_to, crop_param=options)
