"""BatchNorm, LRN, MVN and Softmax."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_exporting

from ..proto.binary import Shape, describe
from ..proto.schema import FillerParameter, enum_name
from .base import Layer, register_layer, widen


@register_layer("BatchNorm")
class BatchNorm(Layer):
    """(x - mean) / sqrt(variance + eps) for each channel, with no learned scale or shift.

    The blobs are decaying sums of means, of variances and of ones; the third divides the others.
    NVIDIA's `scale_bias` adds a scale and a shift, and keeps finished averages instead of sums.
    """

    caffe_runs_in_place = True

    def setup(self, *shapes: Shape) -> None:
        options = self.param.batch_norm_param
        self.eps: float = options.eps
        self.fraction: float = options.moving_average_fraction
        if len(shapes[0]) < 2:
            raise self.error(f"its bottom, {describe(shapes[0])}, has no channel axis")
        self.channels = shapes[0][1]
        for name, size in ("mean", self.channels), ("variance", self.channels), ("factor", 1):
            self.add_blob(name, (size,), learned=False)
        self.scale_bias = options.scale_bias or any(
            map(options.HasField, ("scale_filler", "bias_filler"))
        )
        if self.scale_bias:
            filler = (
                options.scale_filler
                if options.HasField("scale_filler")
                else FillerParameter(value=1)
            )
            self.add_blob("weight", (self.channels,), filler)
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
        return bool(options.use_global_stats) if stated else not self.training

    def stored_statistics(self) -> tuple[Tensor, Tensor]:
        mean, variance, factor = self.blobs[:3]
        if self.scale_bias:
            return mean, variance
        scale = torch.where(factor == 0, 0, 1 / factor)
        return mean * scale, variance * scale

    @torch.no_grad()
    def accumulate(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Add a batch's statistics, taken over `count` values a channel, to the blobs."""
        means, variances, factor = self.blobs[:3]
        if self.scale_bias:
            share = torch.where(variances.any(), 1 - self.fraction, 1).to(means)
            means.lerp_(mean, share)
            variances.lerp_(variance, share)
            return
        means.mul_(self.fraction).add_(mean)
        variances.mul_(self.fraction).add_(variance, alpha=count / max(count - 1, 1))
        factor.mul_(self.fraction).add_(1)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:2] != (self.channels,):
            raise self.error(f"its bottom is {describe(x.shape)}, not of {self.channels} channels")
        x, per_channel = widen(x), (-1, *[1] * (x.ndim - 2))
        if self.use_global_stats:
            mean, variance = self.stored_statistics()
            centred = x - mean.view(per_channel)
        else:
            # torch's own batch_norm adds channels-last values one by one, and loses digits.
            others = [0, *range(2, x.ndim)]
            mean = x.mean(others)
            centred = x - mean.view(per_channel)
            variance = centred.square().mean(others)
            if not is_exporting():
                self.accumulate(mean, variance, x.numel() // self.channels)
        y = centred * (variance + self.eps).rsqrt().view(per_channel)
        if not self.scale_bias:
            return y
        scale, shift = (blob.view(per_channel) for blob in self.blobs[3:])
        return torch.addcmul(shift, y, scale)


@register_layer("LRN")
class LRN(Layer):
    """x (k + alpha mean(x²)) ^ -beta, the mean being over a zero-padded window.

    The window spans `local_size` channels or, WITHIN_CHANNEL, a square; k is then always 1.
    """

    caffe_backward_reads = "both"

    def setup(self, *shapes: Shape) -> None:
        if self.param.lrn_param.local_size % 2 == 0:
            raise self.error("local_size must be odd", "lrn_param", "local_size")
        if len(shapes[0]) != 4:
            raise self.error(f"its bottom must have four axes, not be {describe(shapes[0])}")

    def forward(self, x: Tensor) -> Tensor:
        options, x = self.param.lrn_param, widen(x)
        size, squares = options.local_size, x.square()
        if enum_name(options, "norm_region") == "WITHIN_CHANNEL":
            # Given the pad itself, torch 2.11 has a wrong channels-last gradient on a GPU.
            base = 1 + options.alpha * F.avg_pool2d(F.pad(squares, [size // 2] * 4), size, 1)
        else:
            channels = x.shape[1]
            reach = min(size // 2, channels - 1)
            padded = F.pad(squares, (0, 0, 0, 0, reach, reach))
            sums = sum(padded[:, i : i + channels] for i in range(2 * reach + 1))
            base = options.k + options.alpha / size * sums
        return x * base**-options.beta


@register_layer("MVN")
class MVN(Layer):
    """(x - mean) / (deviation + eps) in each item, and each channel unless `across_channels`."""

    caffe_backward_reads = "top"
    caffe_runs_in_place = "forward"

    def forward(self, x: Tensor) -> Tensor:
        options = self.param.mvn_param
        groups = widen(x).reshape(*x.shape[: 1 if options.across_channels else 2], -1)
        centred = groups - groups.mean(-1, keepdim=True)
        if not options.normalize_variance:
            return centred.view(x.shape)
        # Taking eps inside the root, as a constant, gives Caffe's gradient, which is finite at 0.
        variance = centred.square().mean(-1, keepdim=True)
        margin = options.eps * (2 * variance.detach().sqrt() + options.eps)
        return (centred / (variance + margin).sqrt()).view(x.shape)


@register_layer("Softmax")
class Softmax(Layer):
    caffe_backward_reads = "top"
    caffe_runs_in_place = True

    def forward(self, x: Tensor) -> Tensor:
        return widen(x).softmax(self.axis(self.param.softmax_param.axis, x.shape))
