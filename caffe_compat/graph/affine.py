"""BatchNorm, Scale and Bias as what they amount to: x * gain + shift for each channel."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from ..layers.arithmetic import Bias, Scale
from ..layers.base import Layer
from ..layers.normalization import BatchNorm
from .matching import Run


def take_norm_and_scale(run: Run) -> tuple[BatchNorm | None, Scale | None]:
    """The pair that one of torch's BatchNorm modules does. Either may be absent.

    NVIDIA's BatchNorm, which has a scale and a shift of its own, is not taken.
    """
    return run.take(BatchNorm, lambda norm: not norm.scale_bias), run.take(Scale, is_per_channel)


def is_per_channel(layer: Scale | Bias, channel_axes: Collection[int] = (1,)) -> bool:
    return layer.first_axis in channel_axes and len(layer.blob_specs[0].shape) == 1


def gain_and_shift(
    layers: Iterable[Layer], shift: Tensor | None = None, dtype: torch.dtype = torch.float32
) -> tuple[Tensor | None, Tensor | None]:
    """What it amounts to, to add `shift` and then run these layers on their stored statistics.

    None stands for a gain of 1, or a shift of 0.
    """
    gain = None
    for layer in layers:
        blobs = {
            x.name: blob.to(dtype) for x, blob in zip(layer.blob_specs, layer.blobs, strict=True)
        }
        terms = [(blobs.get("weight"), blobs.get("bias"))]
        if isinstance(layer, BatchNorm):
            mean, variance = (each.to(dtype) for each in layer.stored_statistics())
            terms[:0] = (None, -mean), ((variance + layer.eps).rsqrt(), None)
        for factor, offset in terms:
            if factor is not None:
                gain = factor if gain is None else gain * factor
                shift = None if shift is None else shift * factor
            if offset is not None:
                shift = offset if shift is None else shift + offset
    return gain, shift
