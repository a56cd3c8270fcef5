"""CRNN's layers."""

import math

from ...layers.base import Layer, register_layer
from ...layers.labels import Classifying, Indexed
from ...layers.op import Op
from ...layers.window import positive
from ...proto.binary import Shape, describe
from ...rng.stream import RandomStream
from . import ops


def check_lines(layer: Layer, shapes: tuple[Shape, ...], blank: int, batch_axis: int = 1) -> None:
    """Raise unless these are scores with such a blank, and any labels a row for each item."""
    scores, *labels = shapes
    if len(scores) < 3 or math.prod(scores[3:]) != 1:
        form = "steps x batch" if batch_axis else "batch x steps"
        raise layer.error(f"its scores are {describe(scores)}, not {form} x classes")
    if labels and (len(labels[0]) < 2 or labels[0][0] != scores[batch_axis]):
        rows = f"a row for each of {scores[batch_axis]} items"
        raise layer.error(f"its labels are {describe(labels[0])}, not {rows}")
    if not 0 <= blank < scores[2]:
        raise layer.error(f"its blank, {blank}, is not among its {scores[2]} classes")


class SequenceLoss(Indexed):
    bottoms, is_loss = (2, 2), True
    replayable = False  # torch reads the labels' lengths on the host
    fault = Classifying.fault

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [()]


@register_layer("CtcLoss")
class CtcLoss(SequenceLoss):
    """The loss is the batch's mean, but its gradient that of the sum, as in the fork."""

    honours = ("ctc_loss_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        options, scores = self.param.ctc_loss_param, shapes[0]
        check_lines(self, shapes, options.blank_label)
        if options.alphabet_size != scores[2] or not 0 < options.time_step <= scores[0]:
            cause = f"time_step and alphabet_size do not fit its scores, {describe(scores)}"
            raise self.error(cause, "ctc_loss_param")

    def op(self) -> Op:
        options = self.param.ctc_loss_param
        return Op(ops.ctc_loss, blank=options.blank_label, steps=options.time_step)


@register_layer("LabelsequenceAccuracy")
class LabelsequenceAccuracy(Layer):
    honours = ("labelsequence_accuracy_param",)
    bottoms = (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        check_lines(self, shapes, self.param.labelsequence_accuracy_param.blank_label, batch_axis=0)

    def op(self) -> Op:
        return Op(ops.line_accuracy, blank=self.param.labelsequence_accuracy_param.blank_label)


@register_layer("ContinuationIndicator")
class ContinuationIndicator(Layer):
    honours = ("continuation_indicator_param",)
    bottoms = (0, 0)

    def setup(self, *shapes: Shape) -> None:
        self.shape = tuple(positive(self, self.honours[0], x) for x in ("time_step", "batch_size"))
        self.check_size(self.shape)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        return [self.shape]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        self.hold_op_buffers()

    def op(self) -> Op:
        return Op(ops.SequenceStarts, *self.shape)
