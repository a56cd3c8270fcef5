"""Caffe's fillers that nn.init lacks. Each fills a tensor in place, and returns it.

These draw torch's random numbers. layers/fillers.py draws Caffe's.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def fan(shape: Sequence[int], variance_norm: str) -> float:
    """Unlike torch's, these hold for a blob of any shape."""
    fan_in, fan_out = (math.prod(shape) // size for size in (*shape, 1, 1)[:2])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[variance_norm]


def xavier_(blob: Tensor, variance_norm: str = "FAN_IN") -> Tensor:
    bound = math.sqrt(3 / fan(blob.shape, variance_norm))
    return nn.init.uniform_(blob, -bound, bound)


def msra_(blob: Tensor, variance_norm: str = "FAN_IN") -> Tensor:
    return nn.init.normal_(blob, std=math.sqrt(2 / fan(blob.shape, variance_norm)))


@torch.no_grad()
def sparse_normal_(blob: Tensor, sparse: int, mean: float = 0, std: float = 1) -> Tensor:
    """On average, `sparse` values along the first axis are not zero."""
    return blob.normal_(mean, std).mul_(torch.rand_like(blob) < sparse / len(blob))


@torch.no_grad()
def positive_unitball_(blob: Tensor) -> Tensor:
    """Positive rows that each sum to 1."""
    rows = torch.atleast_1d(torch.rand_like(blob))[..., None].flatten(1)
    return blob.copy_((rows / rows.sum(1, keepdim=True)).view_as(blob))


@torch.no_grad()
def bilinear_(blob: Tensor) -> Tensor:
    """Kernels that make a transposed convolution interpolate.

    The centre is Caffe 1.0's, which its master branch moved for kernels of 2, 3, 6, 7, ...
    """
    factor = (blob.shape[3] + 1) // 2
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - (torch.arange(blob.shape[3]) / factor - centre).abs().double()
    return blob.copy_(ramp.outer(ramp))
