"""Calls that compute nothing, by which the interpreter tells the tracer about a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from ..tracing.builder import Blob, Builder, operation


@wrap_torch_function(lambda x, name: (x,))
def label(x: Tensor, name: str) -> Tensor:
    """Give its blob a name, unless that has one."""
    return x


@operation("label")
def _label(net: Builder, x: Blob, name: str) -> Blob:
    net.labels.setdefault(x.name, name)
    return x


@wrap_torch_function(lambda cause, shape, *bottoms: bottoms)
def stand_in(cause: str, shape: Sequence[int], *bottoms: Tensor) -> Tensor:
    """For an output of a refused node or, without a cause, of one that follows from such."""
    return torch.zeros(shape)


@operation("stand_in")
def _stand_in(net: Builder, cause: str, shape: Sequence[int], *bottoms: Blob) -> Blob:
    return net.refuse(cause, *bottoms, shape=tuple(shape))
