"""Convolution, Deconvolution and Im2col, over any number of spatial axes."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from ..ops.convolution import ConvNd, Geometry, convolve, convolve_padding_apart, im2col
from ..ops.tensors import row_major, widen
from ..proto.binary import Shape, describe
from .base import MANY, Layer, register_layer
from .op import Op, compact
from .window import SHRUNK, per_axis, positive

_OPTIONS = "convolution_param"


@register_layer("Convolution")
class Convolution(Layer):
    """Weights are (out, in / group, kernel...). Axes before `axis` are all batch axes.

    Each bottom gives its own top, through the same weights.
    """

    bottoms = tops = (1, MANY)
    caffe_backward_reads = "bottom"
    transposed: ClassVar[bool] = False

    def setup(self, *shapes: Shape) -> None:
        options, shape = self.param.convolution_param, shapes[0]
        if len(shapes) != len(self.param.top):
            counts = f"{len(shapes)} and {len(self.param.top)}"
            raise self.error(f"it needs as many bottoms as tops, but has {counts}")
        if set(shapes) != {shape}:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"its bottoms must have one shape, but are {given}")
        self.channel_axis = self.axis(options.axis, shape)
        self.channels, axes = shape[self.channel_axis], len(shape) - self.channel_axis - 1
        self.kernel, stride, pad, dilation = _window(self, axes)
        outputs, group = self.outputs_and_group()
        if not group or self.channels % group or outputs % group:
            counts = f"the bottom's {self.channels} channels and num_output {outputs}"
            raise self.error(f"group {group} must divide {counts}", _OPTIONS, "group")
        self.geometry = Geometry(stride, pad, dilation, self.transposed, (0,) * axes, group)
        # Whether a strided window may hold only padding, or a great deal, which oneDNN mishandles.
        windows = zip(self.kernel, pad, dilation, strict=True)
        misses = any(p >= k or (p and d > 1) for k, p, d in windows)
        wide = max(pad, default=0) > 5 or (misses and not self.transposed)
        deep = axes > 2 and stride[0] > 1 and pad[0] > 2  # it bears less along a volume's depth
        self.pads_apart = deep or (wide and max(stride) > 1)
        # In 16 bits, oneDNN is wrong on such maps. ConvNd works in its weights' type.
        self.is_column = axes == 2 and (shape[-1] == 1 < shape[-2] or self._is_narrow(shape[-1]))
        first, second = (self.channels, outputs) if self.transposed else (outputs, self.channels)
        self.add_blob("weight", (first, second // group, *self.kernel), options.weight_filler)
        if options.bias_term:
            self.add_blob("bias", (outputs,), options.bias_filler)

    def outputs_and_group(self) -> tuple[int, int]:
        return positive(self, _OPTIONS), self.param.convolution_param.group

    def op(self) -> Op:
        (stride, pad, dilation, _, _, group), axes = self.geometry, len(self.kernel)
        shape, bias = self.blob_specs[0].shape, len(self.blob_specs) > 1
        if self.channel_axis != 1 or not 1 <= axes <= 3 or self.pads_apart or self.is_column:
            return Op(ConvNd, shape, self.geometry, axis=self.channel_axis, bias=bias).for_each()
        return Op(
            getattr(nn, f"Conv{'Transpose' * self.transposed}{axes}d"),
            self.channels,
            self.outputs_and_group()[0],
            kernel_size=compact(self.kernel),
            stride=compact(stride),
            padding=compact(pad),
            dilation=compact(dilation),
            groups=group,
            bias=bias,
        ).for_each()

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        values = sum(map(math.prod, bottoms if self.transposed else tops))
        return values * math.prod(self.blob_specs[0].shape[1:])

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.multiply(x, *self.blobs) for x in bottoms)

    def check_bottom(self, shape: Shape) -> None:
        axis, (stride, pad, dilation, *_) = self.channel_axis, self.geometry
        if len(shape) != axis + 1 + len(self.kernel) or shape[axis] != self.channels:
            expected = f"{self.channels} channels and {len(self.kernel)} spatial axes"
            raise self.error(f"its bottom is {describe(shape)}, but its weights are for {expected}")
        for n, k, s, p, d in zip(
            shape[axis + 1 :], self.kernel, stride, pad, dilation, strict=True
        ):
            reach = d * (k - 1) + 1
            if (s * (n - 1) + reach <= 2 * p) if self.transposed else (n + 2 * p < reach):
                sizes = f"kernel {describe(self.kernel)} with pad {describe(pad)}"
                fix = "; use less pad" if self.transposed else SHRUNK
                raise self.error(f"{sizes} leaves nothing of its bottom, {describe(shape)}{fix}")

    def is_ordinary(self, x: Tensor) -> bool:
        """Whether oneDNN's channels-last kernels are known to be right for this bottom.

        Beyond these bounds, `tools/sweep.py` has seen them give wrong values and corrupt the heap.
        """
        if x.ndim != 4 or self.channel_axis != 1 or self.pads_apart:
            return False
        (down, stride), pad, dilation, transposed, _, group = self.geometry
        if down != stride or stride > 4 or max(self.kernel) > 11 or max(dilation) > 24:
            return False
        if stride == 1:
            return True
        room = x.shape[3] + 2 * pad[1] - dilation[1] * (self.kernel[1] - 1) - 1
        if x.shape[3] == 1 or (room < stride and not transposed):  # a blob of one column
            return False
        if self._is_narrow(x.shape[3]):
            return False
        first, second, *_ = self.blob_specs[0].shape
        return max(self.kernel) > 1 or min(first // group, second) >= 16

    def _is_narrow(self, width: int) -> bool:
        """Whether the map that the window slides over is narrower than its stride."""
        stride, pad, dilation = (each[-1] for each in self.geometry[:3])
        if self.transposed:
            width = stride * (width - 1) + dilation * (self.kernel[-1] - 1) + 1 - 2 * pad
        return width < stride

    def _suits_16_bits(self, x: Tensor) -> bool:
        """Where oneDNN imitates 16 bits it is slower than in 32, and wrong at some small sizes."""
        native = x.dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
        roomy = x.shape[2] * x.shape[3] >= 16 and max(self.geometry.dilation) == 1
        return native and roomy and x.stride(1) == 1

    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """The convolution, in a layout and a precision in which oneDNN gets it right."""
        self.check_bottom(x.shape)
        axis, geometry = self.channel_axis, self.geometry
        if axis != 1:
            batch, x = x.shape[:axis], x.reshape(-1, *x.shape[axis:])
        operands = [x, weight] if bias is None else [x, weight, bias]
        if x.is_cpu and torch.is_autocast_enabled("cpu"):  # which overlooks torch.convolution
            operands = [each.to(torch.get_autocast_dtype("cpu")) for each in operands]
        dtype = operands[0].dtype
        function = convolve
        if x.is_cpu and not is_exporting():
            function = convolve_padding_apart if self.pads_apart else convolve
            if not self.is_ordinary(x):
                operands = [row_major(widen(each)) for each in operands]
            elif dtype != torch.float32 and not self._suits_16_bits(operands[0]):
                operands = list(map(widen, operands))
        y = function(operands[0], operands[1], None if bias is None else operands[2], geometry)
        y = y.to(dtype) if x.is_cpu else y
        return y if axis == 1 else y.reshape(*batch, *y.shape[1:])


@register_layer("Deconvolution")
class Deconvolution(Convolution):
    """The transpose of a convolution. Weights are (in, out / group, kernel...)."""

    transposed, computes_as = True, Convolution


@register_layer("Im2col")
class Im2col(Layer):
    """Each window of a convolution as a column: channels become (channel, kernel position)."""

    def setup(self, *shapes: Shape) -> None:
        self.channel_axis = self.axis(self.param.convolution_param.axis, shapes[0])
        self.window = _window(self, len(shapes[0]) - self.channel_axis - 1)

    def op(self) -> Op:
        kernel, stride, pad, dilation = self.window
        return Op(im2col, kernel=kernel, stride=stride, pad=pad, dilation=dilation)


def _window(layer: Layer, axes: int) -> list[Shape]:
    defaults = {"kernel_size": None if axes else 1, "stride": 1, "pad": 0, "dilation": 1}
    return [per_axis(layer, _OPTIONS, field, axes, default) for field, default in defaults.items()]
