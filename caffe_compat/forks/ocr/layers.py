"""caffe_ocr's layers."""

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...proto.binary import Shape
from ..crnn import ops
from ..crnn.layers import SequenceLoss, check_lines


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
