"""Calls that compute nothing, by which the interpreter tells the tracer about a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from ..tracing.builder import Blob, Builder, operation

_seen_by_tracer = wrap_torch_function(lambda x, *_: (x,))


@_seen_by_tracer
def label(x: Tensor, name: str) -> Tensor:
    """Give its blob a name, unless that has one."""
    return x


@operation("label")
def _label(net: Builder, x: Blob, name: str) -> Blob:
    net.labels.setdefault(x.name, name)
    return x


@_seen_by_tracer
def stand_in(x: Tensor, shape: Sequence[int]) -> Tensor:
    """In place of what a refused node would have made of x."""
    return torch.zeros(shape)


@operation("stand_in")
def _stand_in(net: Builder, x: Blob, shape: Sequence[int]) -> Blob:
    return Blob(x.name, tuple(shape))
