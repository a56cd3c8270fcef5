"""ShuffleChannel in ONNX, as one Gather that holds at any size."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...convert.onnx.operators import OPERATIONS
from ...proto.binary import Shape
from .layers import ShuffleChannel


def _gather(layer: ShuffleChannel, shape: Shape) -> Callable[[Tensor], Tensor]:
    order = layer(torch.arange(shape[1])[None])[0]
    return partial(torch.index_select, dim=1, index=order)


OPERATIONS[ShuffleChannel] = _gather
