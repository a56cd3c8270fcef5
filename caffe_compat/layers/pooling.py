"""Pooling and SPP, with Caffe's output sizes and divisors."""

from typing import Any

from torch import Tensor, nn

from ..ops import pooling as ops
from ..proto.binary import Shape, describe
from ..proto.schema import enum_name
from .base import Layer, register_layer
from .op import Op, compact
from .window import SHRUNK, per_axis

_OPTIONS = "pooling_param"
_FUNCTIONS = {"MAX": ops.max_pool, "AVE": ops.average_pool}


class Pooler(Layer):
    method: str

    def read_method(self, options: Any) -> None:
        self.method = enum_name(options, "pool")
        self.has_modes = self.method == "STOCHASTIC"

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(shapes[0])

    def forward(self, x: Tensor) -> Any:
        return super().forward(x, uniform=self._uniform) if self.has_modes else super().forward(x)

    def _uniform(self, like: Tensor) -> Tensor:
        return self.context.noise.uniform(like, self.context.index)


@register_layer("Pooling")
class Pooling(Pooler):
    """Sizes round up, unlike a convolution's. MAX may give each maximum's h * W + w as a top."""

    tops = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.pooling_param
        self.read_method(options)
        self.ceil = enum_name(options, "round_mode") == "CEIL" and options.ceil_mode
        self.with_mask = len(self.param.top) == 2
        self.stride = per_axis(self, _OPTIONS, "stride", 2, 1)
        self.pad = per_axis(self, _OPTIONS, "pad", 2, 0)
        self.kernel: Shape | None = None
        if options.global_pooling:
            has_kernel = any(map(options.HasField, ("kernel_size", "kernel_h", "kernel_w")))
            if has_kernel or self.stride != (1, 1) or any(self.pad):
                raise self.error("global_pooling takes no kernel, stride or pad", _OPTIONS)
        else:
            self.kernel = per_axis(self, _OPTIONS, "kernel_size", 2, None)
            if any(pad >= kernel for pad, kernel in zip(self.pad, self.kernel, strict=True)):
                raise self.error("pad must be less than the kernel", _OPTIONS, "pad")
        if self.method == "STOCHASTIC" and any(self.pad):
            raise self.error("STOCHASTIC pooling takes no pad", _OPTIONS, "pad")
        if self.with_mask and self.method != "MAX":
            raise self.error("only MAX pooling has a second top", ("top", 1))

    @property
    def may_miss_bottom(self) -> bool:
        """Whether, at some sizes, the last window starts outside the bottom."""
        gaps = any(s > k for s, k in zip(self.stride, self.kernel or (), strict=False))
        return gaps and self.ceil and not any(self.pad)

    def windows(self, shape: Shape) -> list[ops.Windows]:
        """The windows down and across a bottom of this shape."""
        self.check_bottoms(shape)
        return ops.place_windows(shape[2:], self.kernel or (), self.stride, self.pad, self.ceil)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        shape, kernel = shapes[0], self.kernel
        if kernel and (shape[2] < kernel[0] or shape[3] < kernel[1]):
            windows = ops.place_windows(shape[2:], kernel, self.stride, self.pad, self.ceil)
            if any(axis.number < 1 for axis in windows):
                cause = f"kernel {describe(kernel)} is too large for its bottom, {describe(shape)}"
                raise self.error(cause + SHRUNK)

    def op(self) -> Op:
        sizes = {"kernel": self.kernel or (), "stride": self.stride}
        if self.method == "STOCHASTIC":
            return Op(ops.StochasticPool, **sizes, ceil=self.ceil)
        function = ops.max_pool_with_mask if self.with_mask else _FUNCTIONS[self.method]
        return Op(function, **sizes, pad=self.pad, ceil=self.ceil)

    def torch_op(self) -> Op:
        """torch's module where that is exact at every size, and safe on a GPU."""
        if self.method == "STOCHASTIC" or self.with_mask or self.may_miss_bottom:
            return self.op()
        is_max = self.method == "MAX"
        if not self.kernel:
            return Op(nn.AdaptiveMaxPool2d if is_max else nn.AdaptiveAvgPool2d, 1)
        widest = [size // 2 if is_max else 0 for size in self.kernel]  # see ops.average_pool
        if any(pad > most for pad, most in zip(self.pad, widest, strict=True)):
            return self.op()
        return Op(
            nn.MaxPool2d if is_max else nn.AvgPool2d,
            kernel_size=compact(self.kernel),
            stride=compact(self.stride),
            padding=compact(self.pad),
            ceil_mode=self.ceil and max(self.stride) > 1,
        )


@register_layer("SPP")
class SPP(Pooler):
    """Pools into 1, 2 x 2, 4 x 4, ... bins, and joins the flattened results."""

    def setup(self, *shapes: Shape) -> None:
        self.read_method(self.param.spp_param)
        self.levels = self.param.spp_param.pyramid_height
        if not self.levels:
            raise self.error("pyramid_height must be positive", "spp_param", "pyramid_height")

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        for bins in (2**level for level in range(self.levels)):
            if any(p >= k for k, p in zip(*ops.bin_window(shapes[0][2:], bins), strict=True)):
                bottom = describe(shapes[0])
                raise self.error(f"its bottom, {bottom}, is too small for {bins} x {bins} bins")

    def op(self) -> Op:
        if self.method == "STOCHASTIC":
            return Op(ops.StochasticPool, levels=self.levels)
        return Op(ops.pyramid_pool, _FUNCTIONS[self.method], levels=self.levels)
