"""caffe_ocr's layers."""

from collections.abc import Sequence

from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...proto.binary import AnyBlob, Shape, describe
from ...proto.schema import FillerParameter
from ..crnn import ops
from ..crnn.layers import SequenceLoss, check_lines
from .ops import DenseSteps

MAX_STEPS = 1000


@register_layer("WarpCTCLoss")
class WarpCTCLoss(SequenceLoss):
    """The batch's mean. As in the fork, its gradient is that of the sum, at any loss_weight."""

    honours = ("ctc_loss_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        check_lines(self, shapes, self.param.ctc_loss_param.blank_index)

    def op(self) -> Op:
        weight = next(iter(self.param.loss_weight), 1) or 1
        return Op(ops.ctc_loss, blank=self.param.ctc_loss_param.blank_index, gain=1 / weight)


@register_layer("CTCGreedyDecoder")
class CTCGreedyDecoder(Layer):
    """Each item's best path or, given labels, accuracies. A negative blank is the last class."""

    honours = ("ctc_decoder_param",)
    bottoms = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        check_lines(self, shapes, 0)
        blank = self.param.ctc_decoder_param.blank_index
        self.blank = shapes[0][2] - 1 if blank < 0 else blank

    def check_bottoms(self, *shapes: Shape) -> None:
        check_lines(self, shapes, self.blank)

    def op(self) -> Op:
        function = ops.path_accuracies if len(self.param.bottom) > 1 else ops.decoded_paths
        return Op(function, blank=self.blank, merge=self.param.ctc_decoder_param.ctc_merge_repeated)


@register_layer("DenseBlock")
class DenseBlock(Layer):
    """As on the fork's GPU, which keeps finished averages and leaves the last blob at 0."""

    honours, has_judge, has_modes = ("denseblock_param",), False, True

    def setup(self, *shapes: Shape) -> None:
        self.check_images(*shapes)
        options, self.channels = self.param.denseblock_param, shapes[0][1]
        self.steps, self.growth = options.numTransition, options.growthRate
        if not (0 < self.steps <= MAX_STEPS and self.growth > 0):
            cause = f"it needs a numTransition from 1 to {MAX_STEPS}, and a positive growthRate"
            raise self.error(cause, "denseblock_param")
        if options.use_BC or (options.use_dropout and self.training):
            cause = "use_BC, and use_dropout in TRAIN, are not supported"
            raise self.error(cause, "denseblock_param")
        widths = [self.channels + i * self.growth for i in range(self.steps)]
        for i, width in enumerate(widths):
            self.add_blob(f"kernel{i}", (self.growth, width, 3, 3), options.Filter_Filler)
        for name, filler, learned in (
            ("scale", options.BN_Scaler_Filler, True),
            ("shift", options.BN_Bias_Filler, True),
            ("mean", FillerParameter(), False),
            ("variance", FillerParameter(value=1), False),
        ):
            for i, width in enumerate(widths):
                self.add_blob(f"{name}{i}", (1, width, 1, 1), filler, learned)
        self.add_blob("factor", (1,), learned=False)
        self.fix_blobs(3 * self.steps)

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)
        if shapes[0][1] != self.channels:
            given = describe(shapes[0])
            raise self.error(f"its bottom is {given}, not of {self.channels} channels")

    def arrays_from(self, blobs: Sequence[AnyBlob], source: str) -> list[Tensor]:
        """The fork's CPU stores sums instead, and their divisor in the last blob."""
        *arrays, factor = super().arrays_from(blobs, source)
        statistics = [x / (float(factor) or 1) for x in arrays[3 * self.steps :]]
        return [*arrays[: 3 * self.steps], *statistics, factor * 0]

    def op(self) -> Op:
        momentum = self.param.denseblock_param.moving_average_fraction
        return Op(DenseSteps, self.channels, self.steps, self.growth, momentum=momentum)
