"""CTPN's layers in ONNX."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...convert.onnx.operators import OPERATIONS, operator
from ...convert.onnx.sizes import SAME_AT_ANY_SIZE, SIZED_OPERATIONS
from ...proto.binary import Shape
from .layers import Lstm, Reverse, Transpose


def _lstm(layer: Lstm, shape: Shape) -> Callable[[Tensor], Tensor]:
    """ONNX's own operator, which takes any number of steps. Its gates are i, o, f, g."""
    weight, hidden_weight, bias = (
        blob.detach().unflatten(0, (4, -1))[[0, 2, 1, 3]].flatten(0, 1)[None]
        for blob in layer.blobs
    )
    biases = torch.cat([bias, torch.zeros_like(bias)], 1)

    def run(x: Tensor) -> Tensor:
        lstm = partial(operator, "LSTM", hidden_size=layer.width)
        sizes = x.shape[0], 1, x.shape[1], layer.width
        return lstm(x.flatten(2), weight, hidden_weight, biases, shape=sizes).squeeze(1)

    return run


OPERATIONS[Lstm] = _lstm
SIZED_OPERATIONS.append(Lstm)
SAME_AT_ANY_SIZE.extend([Reverse, Transpose])
