"""Layers that act on each element alone."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ..ops import neuron as ops
from ..proto.binary import Shape, describe
from .base import Layer, filler_or, register_layer
from .op import Op


class Neuron(Layer):
    caffe_runs_in_place: bool | Literal["forward"] = True

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        return [shapes[0]]


@register_layer("ReLU")
class ReLU(Neuron):
    caffe_backward_reads = "bottom"

    def setup(self, *shapes: Shape) -> None:
        self.slope = self.param.relu_param.negative_slope

    def op(self) -> Op:
        return Op(nn.LeakyReLU, self.slope) if self.slope else Op(nn.ReLU)


@register_layer("Sigmoid")
class Sigmoid(Neuron):
    caffe_backward_reads = "top"

    def op(self) -> Op:
        return Op(nn.Sigmoid)


@register_layer("TanH")
class TanH(Neuron):
    caffe_backward_reads = "top"

    def op(self) -> Op:
        return Op(nn.Tanh)


@register_layer("Dropout")
class Dropout(Neuron):
    """In TRAIN, zeroes a share `dropout_ratio` of the elements and scales the rest up to match."""

    has_modes = True

    def setup(self, *shapes: Shape) -> None:
        self.ratio = self.param.dropout_param.dropout_ratio
        if not 0 <= self.ratio < 1:
            cause = "dropout_ratio must be at least 0 and less than 1"
            raise self.error(cause, "dropout_param", "dropout_ratio")
        self.scale_train = self.param.dropout_param.scale_train
        self.scale = 1 / (1 - self.ratio) if self.scale_train else 1.0

    def op(self) -> Op:
        return Op(nn.Dropout if self.scale_train else ops.UnscaledDropout, self.ratio)

    def mask(self, like: Tensor) -> Tensor:
        """True where an element is kept."""
        return self.context.noise.dropout_mask(like, self.ratio, self.context.index)

    def forward(self, x: Tensor) -> Tensor:
        """As the op, but with Caffe's random numbers."""
        if self.training:
            return x * self.mask(x) * self.scale
        return x if self.scale_train else x * (1 - self.ratio)


@register_layer("PReLU")
class PReLU(Neuron):
    """A ReLU whose negative slope is learned, for each channel unless `channel_shared`."""

    def setup(self, *shapes: Shape) -> None:
        options = self.param.prelu_param
        if len(shapes[0]) < 2:
            raise self.error(f"its bottom, {describe(shapes[0])}, has no channel axis")
        filler = filler_or(options, "filler", 0.25)
        self.add_blob("weight", () if options.channel_shared else shapes[0][1:2], filler)

    def op(self) -> Op:
        return Op(nn.PReLU, math.prod(self.blob_specs[0].shape))

    def forward(self, x: Tensor) -> Tensor:
        return torch.prelu(x, self.blobs[0].view(-1).to(x.dtype))


@register_layer("ELU")
class ELU(Neuron):
    caffe_backward_reads = "both"

    def op(self) -> Op:
        return Op(nn.ELU, alpha=self.param.elu_param.alpha)


@register_layer("Swish")
class Swish(Neuron):
    caffe_backward_reads = "top"

    def op(self) -> Op:
        return Op(ops.swish, beta=self.param.swish_param.beta)

    def torch_op(self) -> Op:
        return Op(nn.SiLU) if self.param.swish_param.beta == 1 else self.op()


@register_layer("Clip")
class Clip(Neuron):
    caffe_backward_reads = "bottom"

    def setup(self, *shapes: Shape) -> None:
        if not self.param.clip_param.IsInitialized():
            raise self.error("give both min and max", "clip_param")

    def op(self) -> Op:
        return Op(ops.clip, self.param.clip_param.min, self.param.clip_param.max)


@register_layer("Threshold")
class Threshold(Neuron):
    """1 where x exceeds the threshold, and 0 elsewhere. No gradient passes."""

    def op(self) -> Op:
        return Op(ops.exceeds, self.param.threshold_param.threshold)


@register_layer("AbsVal")
class AbsVal(Neuron):
    caffe_backward_reads = "bottom"
    caffe_runs_in_place = False

    def op(self) -> Op:
        return Op(torch.abs)


@register_layer("BNLL")
class BNLL(Neuron):
    """log(1 + exp(x))."""

    caffe_backward_reads = "bottom"
    caffe_runs_in_place = "forward"

    def op(self) -> Op:
        return Op(nn.Softplus)


@register_layer("Power")
class Power(Neuron):
    """(shift + scale x) ^ power."""

    caffe_runs_in_place = "forward"

    def setup(self, *shapes: Shape) -> None:
        self.caffe_backward_reads = None if self.param.power_param.power == 1 else "both"

    def op(self) -> Op:
        options = self.param.power_param
        return Op(ops.power, exponent=options.power, scale=options.scale, shift=options.shift)


class Logarithmic(Neuron):
    """A function of shift + scale x, to a `base` for which -1 means e."""

    def setup(self, *shapes: Shape) -> None:
        field = f"{self.param.type.lower()}_param"
        self.options = getattr(self.param, field)
        if self.options.base != -1 and not self.options.base > 0:
            raise self.error("base must be positive, or -1 for e", field, "base")

    def op_of(self, function: Callable[..., Tensor]) -> Op:
        base = math.e if self.options.base == -1 else self.options.base
        return Op(function, base=base, scale=self.options.scale, shift=self.options.shift)


@register_layer("Exp")
class Exp(Logarithmic):
    caffe_backward_reads = "top"

    def op(self) -> Op:
        return self.op_of(ops.exponential)


@register_layer("Log")
class Log(Logarithmic):
    caffe_backward_reads = "bottom"
    caffe_runs_in_place = "forward"

    def op(self) -> Op:
        return self.op_of(ops.logarithm)
