"""Max pooling without gradients. torch's own always finds the places of the maxima too."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...graph.graph import Operation
from ...layers.base import Layer
from ...layers.pooling import Pooling
from ...ops.pooling import Windows


def suits_taps(layer: Layer) -> bool:
    if type(layer) is not Pooling or layer.method != "MAX" or layer.with_mask:
        return False
    return layer.kernel in ((2, 2), (3, 3)) and not (any(layer.pad) or layer.may_miss_bottom)


def tap_pool(layers: Sequence[Layer], *_: object) -> Operation:
    assert isinstance(layers[0], Pooling)
    return partial(_pool, layers[0])


def _pool(layer: Pooling, x: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        return layer(x)
    down, across = layer.windows(x.shape)
    return _along(_along(x, 2, down), 3, across)


def _along(x: Tensor, axis: int, windows: Windows) -> Tensor:
    """The maximum over a window's cells, a cell at a time. The last window may be short."""
    every = slice(None, None, windows.stride)
    first, *others = (
        x.movedim(axis, 0)[cell:][every][: windows.number].movedim(0, axis)
        for cell in range(windows.kernel)
    )
    y = first.maximum(others.pop(0)) if others[0].shape == first.shape else first.clone()
    for cells in others:
        part = y.narrow(axis, 0, cells.shape[axis])
        torch.maximum(part, cells, out=part)
    return y
