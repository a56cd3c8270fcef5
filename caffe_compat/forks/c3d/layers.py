"""C3D's layers. Version 1.0 keeps their options in Caffe's blocks, and 1.1 in blocks of its own."""

from collections.abc import Sequence
from typing import ClassVar

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...layers.window import SHRUNK, per_axis, positive
from ...ops.convolution import Geometry
from ...proto.binary import AnyBlob, Shape, blob_fits, describe
from ...proto.schema import enum_name
from . import ops, video  # noqa: F401


class Windowed(Layer):
    """Slides a window over the axes that follow the channels."""

    kernel: Shape
    stride: Shape
    pad: Shape

    def read_window(self, block: str) -> None:
        """From C3D's fields, which give time apart from height and width."""
        options = getattr(self.param, block)
        depth = positive(self, block, "kernel_depth")
        self.kernel = depth, *per_axis(self, block, "kernel_size", 2, None)
        (step,) = per_axis(self, block, "temporal_stride", 1, 1)
        self.stride = step, *per_axis(self, block, "stride", 2, 1)
        self.pad = getattr(options, "temporal_pad", 0), *per_axis(self, block, "pad", 2, 0)

    def reach(self, size: int, kernel: int, stride: int, pad: int) -> int:
        """Negative if the top would have nothing on an axis."""
        return size + 2 * pad - kernel

    def check_bottoms(self, *shapes: Shape) -> None:
        shape, axes = shapes[0], len(self.stride) + 2
        if len(shape) != axes:
            raise self.error(f"its bottom must have {axes} axes, not be {describe(shape)}")
        if min(map(self.reach, shape[2:], self.kernel, self.stride, self.pad), default=0) < 0:
            sizes = f"kernel {describe(self.kernel)} with pad {describe(self.pad)}"
            raise self.error(f"{sizes} leaves nothing of its bottom, {describe(shape)}{SHRUNK}")


@register_layer("Convolution3D")
class Convolution3D(Windowed):
    """Weights are (out, in, kernel_depth, kernel_size, kernel_size)."""

    honours = ("convolution3d_param", "convolution_param")
    transposed: ClassVar[bool] = False

    def setup(self, *shapes: Shape) -> None:
        is_old = self.param.HasField("convolution_param")
        block = "convolution_param" if is_old else "convolution3d_param"
        options = getattr(self.param, block)
        self.read_window(block)
        super().check_bottoms(*shapes)
        if options.group != 1 or list(getattr(options, "dilation", ())):
            raise self.error("C3D's convolutions have no groups or dilation", block)
        self.channels, outputs = shapes[0][1], positive(self, block)
        sides = (self.channels, outputs) if self.transposed else (outputs, self.channels)
        self.add_blob("weight", (*sides, *self.kernel), options.weight_filler)
        if options.bias_term:
            self.add_blob("bias", (1, 1, 1, 1, outputs), options.bias_filler)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if shapes[0][1] != self.channels:
            cause = f"its bottom is {describe(shapes[0])}, not of {self.channels} channels"
            raise self.error(cause)

    def check_blobs(self, blobs: Sequence[AnyBlob], source: str) -> None:
        """A blob of version 1.0 that starts with 1 x 1 x 1 has been read with four axes."""
        shapes = [spec.shape[spec.shape[:3] == (1, 1, 1) :] for spec in self.blob_specs]
        if len(blobs) != len(shapes) or not all(map(blob_fits, blobs, shapes)):
            super().check_blobs(blobs, source)

    def op(self) -> Op:
        geometry = Geometry(self.stride, self.pad, (1, 1, 1), self.transposed, (0, 0, 0), 1)
        weight, *bias = self.blob_specs
        return Op(ops.ClipConvolution, weight.shape, geometry, bias=bool(bias))


@register_layer("Deconvolution3D")
class Deconvolution3D(Convolution3D):
    transposed = True

    def reach(self, size: int, kernel: int, stride: int, pad: int) -> int:
        return (size - 1) * stride + kernel - 2 * pad - 1


class ClipPooling(Windowed):
    """MAX or AVE pooling on up to three axes, whose sizes round up."""

    block, keep_last = "pooling_param", False

    def reach(self, size: int, kernel: int, stride: int, pad: int) -> int:
        return size + 2 * pad - kernel + stride - 1

    @property
    def method(self) -> str:
        return enum_name(getattr(self.param, self.block), "pool")

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if self.method == "STOCHASTIC" or not 3 <= len(shapes[0]) <= 5:
            raise self.error("it can do MAX or AVE pooling, on one to three axes", self.block)
        if any(pad >= kernel for pad, kernel in zip(self.pad, self.kernel, strict=False)):
            raise self.error("pad must be less than the kernel", self.block)

    def op(self) -> Op:
        sizes = {"kernel": self.kernel, "stride": self.stride, "pad": self.pad}
        return Op(ops.pool_clips, self.method, **sizes, keep_last=self.keep_last)


@register_layer("Pooling3D")
class Pooling3D(ClipPooling):
    """Of equal maxima the first gets the gradient, where C3D gives it to each."""

    honours = ("pooling3d_param", "pooling_param")
    keep_last = True

    def setup(self, *shapes: Shape) -> None:
        self.block = "pooling_param" if self.param.HasField("pooling_param") else "pooling3d_param"
        self.read_window(self.block)
        if any(self.pad) and self.method != "AVE":
            raise self.error("only AVE pooling takes a pad", self.block, "pad")
