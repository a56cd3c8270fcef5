"""Layers that move values without changing them."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from ..ops import shaping as ops
from ..proto.binary import Shape, describe
from .base import MANY, Layer, register_layer
from .op import Op


@register_layer("Split")
class Split(Layer):
    tops = (1, MANY)
    caffe_top_aliases_bottom = True

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return (x,) * len(self.param.top)


@register_layer("Flatten")
class Flatten(Layer):
    caffe_top_aliases_bottom = True

    def check_bottoms(self, *shapes: Shape) -> None:
        options = self.param.flatten_param
        if self.axis(options.axis, shapes[0]) > self.axis(options.end_axis, shapes[0]):
            raise self.error("end_axis comes before axis", "flatten_param", "end_axis")

    def op(self) -> Op:
        options = self.param.flatten_param
        end = [] if options.end_axis == -1 else [options.end_axis]
        return Op(torch.flatten, options.axis, *end)


@register_layer("Concat")
class Concat(Layer):
    bottoms = (1, MANY)

    def setup(self, *shapes: Shape) -> None:
        self.along = _chosen_axis(self, "concat_param", "concat_dim", shapes[0])

    def check_bottoms(self, *shapes: Shape) -> None:
        axis = self.along
        first, *others = [(len(x), x[:axis], x[axis + 1 :]) for x in shapes]
        if any(other != first for other in others):
            given = " and ".join(map(describe, shapes))
            fix = "; match stride and pad" if axis == 1 else ""
            raise self.error(f"its bottoms may differ only on axis {axis}, but are {given}{fix}")

    def op(self) -> Op:
        return Op(ops.concat, dim=self.along)


@register_layer("Crop")
class Crop(Layer):
    """The first bottom, cut at `offset` to the second's sizes from `axis` on."""

    bottoms = (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        options, (x, reference) = self.param.crop_param, shapes
        axes = range(self.axis(options.axis, x), len(x))
        offsets = list(options.offset) or [0]
        if len(offsets) not in (1, len(axes)):
            cause = f"give offset once, or once for each of {len(axes)} axes"
            raise self.error(cause, "crop_param", "offset")
        for axis, offset in zip(axes, offsets * len(axes), strict=False):
            if len(reference) != len(x) or offset + reference[axis] > x[axis]:
                sizes = f"{describe(x)} to {describe(reference)}"
                raise self.error(f"cannot crop {sizes} at offset {offset}")

    def op(self) -> Op:
        options = self.param.crop_param
        return Op(ops.crop, axis=options.axis, offsets=tuple(options.offset) or (0,))


@register_layer("Reshape")
class Reshape(Layer):
    """Replaces `num_axes` axes from `axis` on by `shape`: 0 copies a size, -1 infers one."""

    caffe_top_aliases_bottom = True

    def check_bottoms(self, *shapes: Shape) -> None:
        options, x = self.param.reshape_param, shapes[0]
        start = options.axis if options.axis >= 0 else len(x) + options.axis + 1
        end = len(x) if options.num_axes == -1 else start + options.num_axes
        shape = ops.new_shape(x, options.shape.dim, options.axis, options.num_axes)
        count, known = math.prod(x), math.prod(size for size in shape if size != -1)
        fits = known > 0 and (count % known == 0 if -1 in shape else count == known)
        if not (0 <= start <= end <= len(x) and shape.count(-1) <= 1 and fits):
            cause = f"cannot reshape {describe(x)} to {describe(shape)}"
            if known > 0 and known != count:
                needed = f"a multiple of {known}" if -1 in shape else known
                cause += f": it has {count} values, not {needed}"
            raise self.error(cause, "reshape_param")

    def op(self) -> Op:
        options = self.param.reshape_param
        dims = tuple(options.shape.dim)
        return Op(ops.reshape, dims, axis=options.axis, num_axes=options.num_axes)


@register_layer("Slice")
class Slice(Layer):
    """Cuts the bottom along an axis at each slice_point or, without any, into equal parts."""

    tops = (1, MANY)

    def setup(self, *shapes: Shape) -> None:
        self.along = _chosen_axis(self, "slice_param", "slice_dim", shapes[0])
        self.points, self.parts = list(self.param.slice_param.slice_point), len(self.param.top)

    def check_bottoms(self, *shapes: Shape) -> None:
        axis, points, parts = self.axis(self.along, shapes[0]), self.points, self.parts
        size = shapes[0][axis]
        if not points and size % parts:
            raise self.error(f"axis {axis} of {describe(shapes[0])} has no {parts} equal parts")
        rising = all(a < b for a, b in pairwise([0, *points, size]))
        if points and not (rising and len(points) == parts - 1):
            cause = f"{parts} tops need {parts - 1} rising slice points between 0 and {size}"
            raise self.error(cause, "slice_param", "slice_point")

    def op(self) -> Op:
        if self.points:
            return Op(torch.tensor_split, self.points, dim=self.along)
        if self.parts == 1:
            return Op(torch.clone)
        return Op(ops.equal_parts, self.parts, dim=self.along)


@register_layer("Tile")
class Tile(Layer):
    def check_bottoms(self, *shapes: Shape) -> None:
        if self.param.tile_param.tiles < 1:
            raise self.error("tiles must be positive", "tile_param", "tiles")
        self.axis(self.param.tile_param.axis, shapes[0])

    def op(self) -> Op:
        return Op(ops.tile, self.param.tile_param.tiles, axis=self.param.tile_param.axis)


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
