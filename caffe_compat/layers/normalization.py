"""BatchNorm, LRN, MVN and Softmax."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from ..ops import normalization as ops
from ..ops.tensors import widen
from ..proto.binary import Shape, describe
from ..proto.schema import enum_name
from .base import Layer, filler_or, register_layer
from .op import Op

ENDLESS = 10**6  # batches: so many that no first value is left in a moving average


@register_layer("BatchNorm")
class BatchNorm(Layer):
    """(x - mean) / sqrt(variance + eps) for each channel, with no learned scale or shift.

    The blobs are decaying sums of means, of variances and of ones; the third divides the others.
    NVIDIA's `scale_bias` adds a scale and a shift, and keeps finished averages instead of sums.
    """

    caffe_runs_in_place = has_modes = True

    def setup(self, *shapes: Shape) -> None:
        options = self.param.batch_norm_param
        self.eps = options.eps
        self.fraction = options.moving_average_fraction
        if len(shapes[0]) < 2:
            raise self.error(f"its bottom, {describe(shapes[0])}, has no channel axis")
        self.channels, self.rank = shapes[0][1], len(shapes[0])
        self.count = math.prod(shapes[0]) // self.channels
        for name, size in ("mean", self.channels), ("variance", self.channels), ("factor", 1):
            self.add_blob(name, (size,), learned=False)
        has_filler = options.HasField("scale_filler") or options.HasField("bias_filler")
        self.scale_bias = options.scale_bias or has_filler
        if self.scale_bias:
            self.add_blob("weight", (self.channels,), filler_or(options, "scale_filler", 1))
            self.add_blob("bias", (self.channels,), options.bias_filler)
        for i, spec in enumerate(self.param.param[:3]):
            if spec.lr_mult:
                cause = "statistics are not learned: lr_mult must be 0"
                raise self.error(cause, ("param", i), "lr_mult")
        while len(self.param.param) < 3:
            self.param.param.add(lr_mult=0)

    @property
    def use_global_stats(self) -> bool:
        options = self.param.batch_norm_param
        stated = options.HasField("use_global_stats")
        return options.use_global_stats if stated else not self.training

    @property
    def op_training(self) -> bool:
        return not self.use_global_stats

    @property
    def mode_is_fixed(self) -> bool:
        return self.phase_is_fixed or self.param.batch_norm_param.HasField("use_global_stats")

    def stored_statistics(self) -> tuple[Tensor, Tensor]:
        return ops.stored_statistics(self.blobs)

    def accumulate(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Add a batch's statistics, taken over `count` values a channel, to the blobs."""
        ops.add_statistics(self.blobs, mean, variance, count, self.fraction)

    def check_bottoms(self, *shapes: Shape) -> None:
        if shapes[0][1:2] != (self.channels,):
            cause = f"its bottom is {describe(shapes[0])}, not of {self.channels} channels"
            raise self.error(cause)

    def forward(self, x: Tensor) -> Tensor:
        self.check_bottoms(x.shape)
        fraction = None if is_exporting() else self.fraction  # ONNX keeps nothing between runs
        return ops.batch_norm(x, self.blobs, not self.use_global_stats, self.eps, fraction)

    def op(self) -> Op:
        options = {"eps": self.eps, "fraction": self.fraction, "scale_bias": self.scale_bias}
        return Op(ops.CaffeBatchNorm, self.channels, **options)

    @property
    def suits_torch(self) -> bool:
        """torch's modules take up to five axes, and no batch of one value a channel."""
        return self.rank <= 5 and (self.count > 1 or self.use_global_stats)

    def stock_op(self, affine: bool) -> Op:
        """torch's module, whose statistics are `finished_averages`."""
        kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(self.rank, nn.BatchNorm1d)
        written = float(str(np.float32(self.fraction)))  # 0.999, rather than 0.99900001287
        momentum = round(1 - written, 9) or 1e-9  # with 0, torch would keep no average
        return Op(kind, self.channels, eps=self.eps, momentum=momentum, affine=affine)

    def finished_averages(
        self, mean: Tensor, variance: Tensor, factor: Tensor
    ) -> dict[str, Tensor]:
        """The buffers of torch's module that stand for these values of the first three blobs."""
        if self.scale_bias:
            batches = ENDLESS * bool(variance.any())
        else:
            mean, variance = ops.stored_statistics([mean, variance, factor])
            batches = _batches_behind(float(factor), self.fraction)
        count = torch.tensor(batches)
        return {"running_mean": mean, "running_var": variance, "num_batches_tracked": count}


def _batches_behind(factor: float, fraction: float) -> int:
    """How many batches give this third blob, which is the sum of the powers of the fraction."""
    if not factor > 0:
        return 0
    if fraction == 1:
        return math.ceil(min(factor, ENDLESS))
    # Converters mark finished averages with a 1. A quick average soon forgets which it was.
    if factor == 1 and fraction <= 0.9:
        return ENDLESS
    rest = 1 - factor * (1 - fraction)
    return max(round(math.log(rest, fraction)), 1) if rest > 0 and fraction > 0 else ENDLESS


@register_layer("LRN")
class LRN(Layer):
    """x (k + alpha mean(x²)) ^ -beta, the mean being over a zero-padded window.

    The window spans `local_size` channels or, WITHIN_CHANNEL, a square; k is then always 1.
    """

    caffe_backward_reads = "both"

    def setup(self, *shapes: Shape) -> None:
        if self.param.lrn_param.local_size % 2 == 0:
            raise self.error("local_size must be odd", "lrn_param", "local_size")
        self.check_images(*shapes)

    def op(self) -> Op:
        options = self.param.lrn_param
        size, alpha, beta = options.local_size, options.alpha, options.beta
        if enum_name(options, "norm_region") == "WITHIN_CHANNEL":
            return Op(ops.lrn_within_channel, size=size, alpha=alpha, beta=beta)
        return Op(ops.lrn_across_channels, size=size, alpha=alpha, beta=beta, k=options.k)

    def torch_op(self) -> Op:
        op = self.op()
        return Op(nn.LocalResponseNorm, **op.options) if op.kind is ops.lrn_across_channels else op


@register_layer("MVN")
class MVN(Layer):
    """(x - mean) / (deviation + eps) in each item, and each channel unless `across_channels`."""

    caffe_backward_reads = "top"
    caffe_runs_in_place = "forward"

    def op(self) -> Op:
        options = self.param.mvn_param
        eps = options.eps if options.normalize_variance else None
        return Op(ops.standardize, first_axis=1 if options.across_channels else 2, eps=eps)


@register_layer("Softmax")
class Softmax(Layer):
    caffe_backward_reads = "top"
    caffe_runs_in_place = True

    def op(self) -> Op:
        return Op(nn.Softmax, dim=self.param.softmax_param.axis)

    def forward(self, x: Tensor) -> Tensor:
        return widen(x).softmax(self.axis(self.param.softmax_param.axis, x.shape))
