"""Accuracy."""

from ..ops.loss import top_k_accuracy
from ..proto.binary import Shape
from .base import register_layer
from .labels import Classifying
from .op import Op


@register_layer("Accuracy")
class Accuracy(Classifying):
    """The share of labels among the `top_k` scores; a second top gives it for each class.

    As in Caffe 1.0, of equal scores the higher class ranks first.
    """

    def setup(self, *shapes: Shape) -> None:
        options = self.param.accuracy_param
        self.set_classes(options.axis, shapes[0], options)
        if options.top_k > self.classes:
            cause = f"top_k exceeds the {self.classes} classes"
            raise self.error(cause, "accuracy_param", "top_k")

    def op(self) -> Op:
        return Op(
            top_k_accuracy,
            k=self.param.accuracy_param.top_k,
            axis=self.class_axis,
            ignore_label=self.ignored,
            with_classes=len(self.param.top) > 1,
        )
