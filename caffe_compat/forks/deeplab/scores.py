"""DeepLab's loss and accuracy, which can ignore several labels."""

import torch

from ...errors import line_error
from ...files import read_lines
from ...layers.base import register_layer
from ...layers.labels import Classifying
from ...layers.loss import SoftmaxWithLoss
from ...layers.op import Op
from ...ops.segmentation import ClassWeightedLoss
from ...proto.binary import Shape
from ...proto.definitions import LayerDefinition
from .ops import PixelScores


@register_layer("SoftmaxWithLoss")
class WeightedSoftmaxWithLoss(SoftmaxWithLoss):
    """The mean of the pixels' losses, weighted by their classes' numbers in `weight_source`."""

    honours = ("softmaxloss_param",)

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return bool(layer.param.HasField("softmaxloss_param"))

    def setup(self, *shapes: Shape) -> None:
        super().setup(*shapes)
        if self.fits(self.definition):
            if self.param.loss_param.ListFields():
                raise self.error("give softmaxloss_param or loss_param, not both", "loss_param")
            self.class_weights = self._read_weights()
            self.hold_op_buffers()

    def op(self) -> Op:
        if not self.fits(self.definition):  # as in the second version, which has no such block
            return super().op()
        return Op(
            ClassWeightedLoss,
            self.class_weights,
            list(self.param.softmaxloss_param.ignore_label),
            normalization="WEIGHTS",
            axis=self.class_axis,
            with_probabilities=len(self.param.top) > 1,
        )

    def _read_weights(self) -> list[float]:
        if not (name := self.param.softmaxloss_param.weight_source):
            return [1.0] * self.classes
        origin, weights = self.definition.origin.at("softmaxloss_param").at("weight_source"), []
        for number, line in read_lines(path := origin.find(name)):
            try:
                weights += [float(word) for word in line.split()]
            except ValueError:
                raise line_error(path, number, line, "expected a number for each class") from None
        if len(weights) != self.classes or not all(weight >= 0 for weight in weights):
            raise origin.error(f"{name} must hold {self.classes} weights, none of them negative")
        return weights


@register_layer("SegAccuracy")
class SegAccuracy(Classifying):
    """Three figures in one top: accuracy, mean recall and mean IoU."""

    tops = (1, 1)
    honours = ("seg_accuracy_param",)

    def setup(self, *shapes: Shape) -> None:
        self.set_classes(1, shapes[0], self.param.accuracy_param)
        self.hold_op_buffers()

    def op(self) -> Op:
        options = self.param.seg_accuracy_param
        return Op(PixelScores, self.classes, list(options.ignore_label), reset=options.reset)

    def carried(self) -> list[list[float]]:
        return [] if self.param.seg_accuracy_param.reset else self.get_buffer("totals").tolist()

    def resume(self, carried: list[list[float]]) -> None:
        if carried:
            self.get_buffer("totals").copy_(torch.tensor(carried, dtype=torch.float64))
