"""FlowNet's layers, and its `diagonal` filler."""

import math

import numpy as np
from torch import Tensor

from ...layers import arithmetic
from ...layers.base import MANY, Layer, register_layer
from ...layers.fillers import FILLERS
from ...layers.op import Op
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition
from ...proto.schema import FillerParameter, enum_name
from ...rng.stream import RandomStream
from . import centring, flo, ops  # noqa: F401


def _diagonal(filler: FillerParameter, shape: Shape, stream: RandomStream) -> np.ndarray:
    """Output i is the mean of input i's window, times diag_val i or else 1."""
    outputs, inputs = (*shape, 1, 1)[:2]
    gains = np.array([*filler.diag_val, *[1] * outputs][:outputs], np.float32)
    area = math.prod(shape[2:])
    return np.repeat(np.eye(outputs, inputs, dtype=np.float32) * gains[:, None] / area, area)


FILLERS["diagonal"] = _diagonal


class OnImages(Layer):
    has_judge = False

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)


@register_layer("Mean")
class Mean(OnImages):
    """output_scale * (input_scale * x ± mean_scale * value), for each bottom."""

    honours, has_judge = ("mean_param",), True
    bottoms = tops = (1, MANY)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        options = self.param.mean_param
        if options.HasField("file"):
            raise self.error("a mean `file` is not supported; give `value`s", "mean_param", "file")
        if not options.HasField("operation") or len(shapes) != len(self.param.top):
            raise self.error("it needs an `operation`, and a top for each bottom", "mean_param")
        if not options.value or any(shape[1] % len(options.value) for shape in shapes):
            raise self.error("the number of `value`s must divide the channels", "mean_param")

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return list(shapes)

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        self.hold_op_buffers()

    def op(self) -> Op:
        options = self.param.mean_param
        sign = 1 if enum_name(options, "operation") == "ADD" else -1
        shifts = [sign * options.output_scale * options.mean_scale * x for x in options.value]
        return Op(ops.ShiftChannels, shifts, options.output_scale * options.input_scale).for_each()

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        self.check_bottoms(*[x.shape for x in bottoms])
        return tuple(map(self.bound_op(), bottoms))


@register_layer("Eltwise")
class Eltwise(arithmetic.Eltwise):
    """It may have a single bottom, which its `coeff` scales."""

    bottoms, has_judge = (1, MANY), False

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return len(layer.param.bottom) == len(layer.param.eltwise_param.coeff) == 1


@register_layer("Correlation")
class Correlation(OnImages):
    """Compares each pixel of one map with those near it in another."""

    honours = ("correlation_param",)
    bottoms = (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        options, (first, second) = self.param.correlation_param, shapes
        if not (options.kernel_size % 2 and options.HasField("max_displacement")):
            cause = "it needs an odd kernel_size, and a max_displacement"
            raise self.error(cause, "correlation_param")
        if not (options.stride_1 and options.stride_2):
            raise self.error("its strides must be positive", "correlation_param")
        if first != second:
            raise self.error(f"its bottoms differ: {describe(first)} and {describe(second)}")
        if min(first[2:]) + 2 * (options.pad - options.max_displacement) < options.kernel_size:
            raise self.error(f"max_displacement leaves nothing of {describe(first)}; use more pad")

    def op(self) -> Op:
        options = self.param.correlation_param
        return Op(
            ops.correlate,
            kernel=options.kernel_size,
            reach=options.max_displacement,
            pad=options.pad,
            stride=options.stride_1,
            step=options.stride_2,
            subtract=enum_name(options, "correlation_type") == "SUBTRACT",
        )


@register_layer("Downsample")
class Downsample(OnImages):
    """Shrinks a true flow to the size of a second bottom, or to top_height x top_width."""

    honours = ("downsample_param",)
    bottoms = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        self.size = self.param.downsample_param.top_height, self.param.downsample_param.top_width

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        old, new = shapes[0][2:], shapes[1][2:] if len(shapes) > 1 else self.size
        if old != new and min(*old, *new) < 2:
            sizes = f"{describe(old)} to {describe(new)}"
            raise self.error(f"it cannot go from {sizes}: each side needs two pixels")

    def op(self) -> Op:
        return Op(ops.downsample_flow, size=self.size)


@register_layer("Resample")
class Resample(OnImages):
    """Resizes to the size of a second bottom, or to height x width."""

    honours = ("resample_param",)
    bottoms = (1, 2)

    def op(self) -> Op:
        options = self.param.resample_param
        size, method = (options.height, options.width), enum_name(options, "type")
        if len(self.param.bottom) == 1 and not all(size):
            raise self.error("it needs a height and a width, or a second bottom", "resample_param")
        return Op(ops.resample, size=size, method=method, antialias=options.antialias)


@register_layer("Accum")
class Accum(OnImages):
    """Joins its bottoms at the size of the largest, at a larger one, or at that of a reference."""

    honours, has_judge = ("accum_param",), True
    bottoms = (1, MANY)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        joined = shapes[:-1] if self.param.accum_param.have_reference else shapes
        if not joined or any(shape[0] != joined[0][0] for shape in joined):
            raise self.error("besides any reference, it needs bottoms with one number of items")

    def op(self) -> Op:
        options = self.param.accum_param
        return Op(
            ops.accumulate,
            size=(options.top_height, options.top_width),
            multiple=options.size_divisible_by,
            has_reference=options.have_reference,
        )


@register_layer("ChannelNorm")
class ChannelNorm(OnImages):
    """The length of each pixel's vector of channels."""

    has_judge = True
    caffe_backward_reads = "both"

    def op(self) -> Op:
        return Op(ops.channel_norm)


class Warping(OnImages):
    """Samples an image where a second bottom, of an x and a y for each pixel, says."""

    bottoms = (2, 2)
    caffe_backward_reads = "bottom"

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        image, flow = shapes
        if flow != (needed := (image[0], 2, *image[2:])):
            raise self.error(f"its second bottom must be {describe(needed)}, not {describe(flow)}")


@register_layer("FlowWarp")
class FlowWarp(Warping):
    honours, has_judge = ("flow_warp_param",), True

    def op(self) -> Op:
        is_zero = enum_name(self.param.flow_warp_param, "fill_value") == "ZERO"
        return Op(ops.warp, fill=0 if is_zero else math.nan)


@register_layer("L1Loss")
class L1Loss(Layer):
    """Of one bottom, or of the difference of two."""

    honours, has_judge, is_loss = ("l1_loss_param",), False, True
    bottoms = (1, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        if shapes[0] != shapes[-1] or len(shapes[0]) < 2:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"its bottoms must have one shape, with channels, but are {given}")

    def op(self) -> Op:
        options = self.param.l1_loss_param
        return Op(
            ops.flow_loss,
            per_pixel=options.l2_per_location,
            mean_of_channels=options.l2_prescale_by_channels,
            by_known=options.normalize_by_num_entries,
            epsilon=options.epsilon,
            plateau=max(options.plateau, 0),
        )
