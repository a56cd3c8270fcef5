"""Layers that move values without changing them."""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.compiler import is_exporting

from ..proto.binary import Shape, describe
from .base import MANY, Layer, register_layer


@register_layer("Split")
class Split(Layer):
    tops = (1, MANY)
    caffe_top_aliases_bottom = True

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return (x,) * len(self.param.top)


@register_layer("Flatten")
class Flatten(Layer):
    caffe_top_aliases_bottom = True

    def forward(self, x: Tensor) -> Tensor:
        options = self.param.flatten_param
        first, last = self.axis(options.axis, x.shape), self.axis(options.end_axis, x.shape)
        if first > last:
            raise self.error("end_axis comes before axis", "flatten_param", "end_axis")
        return x.flatten(first, last)


@register_layer("Concat")
class Concat(Layer):
    bottoms = (1, MANY)

    def setup(self, *shapes: Shape) -> None:
        self.along = _chosen_axis(self, "concat_param", "concat_dim", shapes[0])

    def forward(self, *bottoms: Tensor) -> Tensor:
        axis = self.along
        first, *others = [(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in bottoms]
        if any(other != first for other in others):
            shapes = " and ".join(describe(x.shape) for x in bottoms)
            fix = "; match stride and pad" if axis == 1 else ""
            raise self.error(f"its bottoms may differ only on axis {axis}, but are {shapes}{fix}")
        return torch.cat(bottoms, axis)


@register_layer("Crop")
class Crop(Layer):
    """The first bottom, cut at `offset` to the second's sizes from `axis` on."""

    bottoms = (2, 2)

    def forward(self, x: Tensor, reference: Tensor) -> Tensor:
        options, shapes = (
            self.param.crop_param,
            f"{describe(x.shape)} to {describe(reference.shape)}",
        )
        axes = range(self.axis(options.axis, x.shape), x.ndim)
        offsets = list(options.offset) or [0]
        if len(offsets) not in (1, len(axes)):
            cause = f"give offset once, or once for each of {len(axes)} axes"
            raise self.error(cause, "crop_param", "offset")
        for axis, offset in zip(axes, offsets * len(axes), strict=False):
            if reference.ndim != x.ndim or offset + reference.shape[axis] > x.shape[axis]:
                raise self.error(f"cannot crop {shapes} at offset {offset}")
            x = x.narrow(axis, offset, reference.shape[axis])
        return x


@register_layer("Reshape")
class Reshape(Layer):
    """Replaces `num_axes` axes from `axis` on by `shape`: 0 copies a size, -1 infers one."""

    caffe_top_aliases_bottom = True

    def forward(self, x: Tensor) -> Tensor:
        options = self.param.reshape_param
        start = options.axis if options.axis >= 0 else x.ndim + options.axis + 1
        end = x.ndim if options.num_axes == -1 else start + options.num_axes
        copied = [*x.shape[start:], *[0] * len(options.shape.dim)]
        sizes = [size or old for size, old in zip(options.shape.dim, copied, strict=False)]
        shape = [*x.shape[:start], *sizes, *x.shape[end:]]
        known = math.prod(size for size in shape if size != -1)
        fits = known > 0 and (x.numel() % known == 0 if -1 in shape else x.numel() == known)
        if not (0 <= start <= end <= x.ndim and shape.count(-1) <= 1 and fits):
            cause = f"cannot reshape {describe(x.shape)} to {describe(shape)}"
            if known > 0 and known != x.numel():
                needed = f"a multiple of {known}" if -1 in shape else known
                cause += f": it has {x.numel()} values, not {needed}"
            raise self.error(cause, "reshape_param")
        return x.reshape(shape)


@register_layer("Slice")
class Slice(Layer):
    """Cuts the bottom along an axis at each slice_point or, without any, into equal parts."""

    tops = (1, MANY)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        options, parts = self.param.slice_param, len(self.param.top)
        axis = _chosen_axis(self, "slice_param", "slice_dim", x.shape)
        size, points = x.shape[axis], list(options.slice_point)
        if not points:
            if size % parts:
                raise self.error(f"axis {axis} of {describe(x.shape)} has no {parts} equal parts")
            if not is_exporting():  # chunks of a free size would need ONNX's sequences
                return x.chunk(parts, axis)
            points = [size // parts * i for i in range(1, parts)]
        if len(points) != parts - 1 or any(a >= b for a, b in pairwise([0, *points, size])):
            cause = f"{parts} tops need {parts - 1} rising slice points between 0 and {size}"
            raise self.error(cause, "slice_param", "slice_point")
        return x.tensor_split(points, axis)


@register_layer("Tile")
class Tile(Layer):
    def forward(self, x: Tensor) -> Tensor:
        options, repeats = self.param.tile_param, [1] * x.ndim
        if options.tiles < 1:
            raise self.error("tiles must be positive", "tile_param", "tiles")
        repeats[self.axis(options.axis, x.shape)] = options.tiles
        return x.repeat(repeats)


@register_layer("Silence")
class Silence(Layer):
    """Reads its bottoms, so that they are not outputs of the net."""

    bottoms, tops = (1, MANY), (0, 0)

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        return ()


def _chosen_axis(layer: Layer, name: str, old_field: str, shape: Shape) -> int:
    options = getattr(layer.param, name)
    if options.HasField("axis") and options.HasField(old_field):
        raise layer.error(f"give axis or the old {old_field}, not both", name)
    return layer.axis(getattr(options, old_field if options.HasField(old_field) else "axis"), shape)
