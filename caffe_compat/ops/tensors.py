"""Small steps that many ops share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# Turns a blob of labels or places into integers, given how many there are to choose from.
Indices = Callable[[Tensor, int], Tensor]


def as_indices(values: Tensor, limit: int) -> Tensor:
    """Truncated to integers. Whichever of torch's functions uses them checks their range."""
    return values.long()


def widen(x: Tensor) -> Tensor:
    """At least float32, for the sums and exponentials that 16 bits would spoil."""
    return x if x.dtype == torch.float64 else x.float()


def row_major(x: Tensor) -> Tensor:
    """Laid out as in Caffe. `contiguous` can leave strides that torch takes for channels-last."""
    return x.contiguous().view(-1).view(x.shape)


def require_size(x: Tensor, axis: int, size: int) -> None:
    """For an axis along which the net would cut off anything more."""
    if x.shape[axis] != size:
        raise ValueError(f"axis {axis} of the input must be {size}, not {x.shape[axis]}")


def run_as(module: nn.Module, *inputs: Tensor, training: bool) -> Tensor:
    """Run a module in this mode, whichever the net is in."""
    before = module.training
    try:
        return module.train(training)(*inputs)
    finally:
        module.train(before)
