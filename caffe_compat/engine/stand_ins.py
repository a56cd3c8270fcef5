"""Copies of layers, and bottoms for them, filled with random values for engine/proof.py.

A net's own values would not do: weights may still be zeros, and scales ones.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..layers.labels import Classifying
from ..layers.neuron import Dropout
from ..layers.normalization import LRN, BatchNorm
from ..proto.binary import Shape
from ..rng.noise import Noise
from ..rng.stream import RandomStream

_PERIOD = 16381  # a prime, so that repeats do not line up with a blob's axes
_CPU_BUDGET = 3e9  # multiply-adds that a net's comparisons may take: a few tenths of a second
_COST_OF_A_VALUE = 150  # in multiply-adds, for all the passes that plain layers make over it
_MAX_VALUES = 2**25  # in a bottom and its top, which bounds the memory taken
_MIN_ITEMS, _MIN_ROWS, _MAX_WEIGHTS = 2, 12, 2**22


class Draws:
    """Standard normals from a generator of their own."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device, self._generator = device, torch.Generator().manual_seed(seed)

    def like(self, x: Tensor, shape: Sequence[int] | None = None, spread: float = 1) -> Tensor:
        """With the type of `x`, and channels-last if it is."""
        shape = list(x.shape if shape is None else shape)
        last = len(shape) > 2 and x.stride(1) == 1
        count = math.prod(shape)
        values = torch.randn(min(count, _PERIOD), generator=self._generator) * spread
        values = values.to(self.device, x.dtype).repeat(-(-count // _PERIOD))[:count]
        if not last:
            return values.view(shape)
        return values.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def stand_in_layers(
    layers: Sequence[Layer], draws: Draws, bottom: Shape = ()
) -> tuple[list[Layer], list[Layer]]:
    """Two copies of the layers, with equal blobs. The first has gradients to add to.

    A Convolution or InnerProduct is fitted to the channels of `bottom`, if that is given.
    """
    first, second = [], []
    for layer in layers:
        if bottom and isinstance(layer, Convolution | InnerProduct) and _is_huge(layer):
            layer = _fitted(layer, bottom)
        values = {}
        for spec, blob in zip(layer.blob_specs, layer.storage, strict=True):
            values[spec.name] = draws.like(blob, spec.shape, math.prod(spec.shape[1:]) ** -0.5)
        first.append(_copy(layer, values, draws.device))
        second.append(_copy(layer, values, draws.device))
        for blob in first[-1].parameters():
            if blob.requires_grad and torch.is_grad_enabled():
                blob.grad = torch.zeros_like(blob)
    return first, second


def _is_huge(layer: Convolution | InnerProduct) -> bool:
    """Whether a CPU would take too long just to fill its weights."""
    grouped = isinstance(layer, Convolution) and layer.geometry.group > 1
    return layer.storage[0].is_cpu and layer.storage[0].numel() > _MAX_WEIGHTS and not grouped


def _fitted(layer: Convolution | InnerProduct, bottom: Shape) -> Layer:
    fitted = type(layer)(layer.definition, layer.context)
    fitted.setup(*[bottom] * len(layer.param.bottom))
    for index, blob in enumerate(layer.storage):  # the copies take their memory layout from these
        fitted.share_blob(index, blob)
    return fitted


def _copy(layer: Layer, values: dict[str, Tensor], device: torch.device) -> Layer:
    twin = nn.Module.__new__(type(layer))
    vars(twin).update(
        {name: copy.copy(v) if type(v) is dict else v for name, v in vars(layer).items()}
    )
    for name, blob in layer.named_parameters(remove_duplicate=False):
        setattr(twin, name, nn.Parameter(values[name], blob.requires_grad))
    for name, buffer in layer.named_buffers(remove_duplicate=False):
        # Buffers that are blobs hold statistics, and a variance is positive.
        setattr(twin, name, values[name].abs() + 0.5 if name in values else buffer.clone())
    if isinstance(twin, Dropout):
        twin.context = replace(twin.context, noise=Noise(RandomStream(0)).to(device))
    if isinstance(twin, BatchNorm):  # a batch of two near-equal values would magnify rounding
        twin.eps = max(twin.eps, 0.25)
    return twin


def stand_in_bottoms(
    layers: Sequence[Layer], real: Sequence[Tensor], draws: Draws, share: float
) -> list[Tensor]:
    """Shaped like the real ones, unless that would take more than `share` of the budget."""
    if not real:
        return []
    first, x = layers[0], real[0]
    if isinstance(first, Classifying):
        labels = draws.like(real[1].float()).abs().mul(997).long() % first.classes
        return [draws.like(x).requires_grad_(x.requires_grad), labels.to(real[1].dtype)]
    shape = _affordable(first, x.shape, _CPU_BUDGET * share if x.is_cpu else math.inf)
    shapes = [shape] * len(first.param.bottom)
    top = (shape[0], *x.shape[1:2], *shape[2:])  # the layers themselves need the real channels
    for before, layer in pairwise(layers) if len(real) > len(shapes) else ():
        top = before.top_shapes(*[top] * len(before.param.bottom))[0]
        shapes += [top] * (len(layer.param.bottom) - 1)
    # LRN leaves small values as they are.
    spread = max(first.param.lrn_param.alpha, 1e-4) ** -0.5 if isinstance(first, LRN) else 1
    return [
        draws.like(each, size, spread).requires_grad_(each.requires_grad)
        for each, size in zip(real, shapes, strict=True)
    ]


def _affordable(layer: Layer, shape: Shape, budget: float) -> Shape:
    """With fewer channels for huge weights; then fewer items, rows and columns, as needed."""
    sizes, (top, *_) = list(shape), layer.top_shapes(*[shape] * len(layer.param.bottom))
    values, work = math.prod(shape) + math.prod(top), 0
    least_rows = _MIN_ROWS + max(getattr(layer, "kernel", None) or (0,))
    if isinstance(layer, Convolution | InnerProduct):
        if isinstance(layer, Convolution) and layer.channel_axis != 1:
            return shape
        weights = layer.storage[0].numel()
        if _is_huge(layer):
            sizes[1] = max(shape[1] * _MAX_WEIGHTS // weights, 1)
        places, least_rows = top, 2**31  # an inner product needs all its rows
        if isinstance(layer, Convolution):
            _, pad, dilation, transposed, *_ = layer.geometry
            places = shape if transposed else top
            least_rows = _MIN_ROWS + sum(layer.kernel[:1]) * sum(dilation[:1]) + sum(pad[:1])
        work = math.prod(places) // places[1] * weights * sizes[1] // shape[1]
    allowed = min(budget / (work + _COST_OF_A_VALUE * values), _MAX_VALUES / values)
    for axis, least in (0, _MIN_ITEMS), (2, least_rows), (3, 4 * least_rows):
        if allowed < 1 and axis < len(shape):
            sizes[axis] = min(max(int(shape[axis] * allowed), least), shape[axis])
            allowed *= shape[axis] / sizes[axis]
    return tuple(sizes)
