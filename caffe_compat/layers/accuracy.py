"""Accuracy."""

import torch
from torch import Tensor

from ..proto.binary import Shape
from .base import register_layer
from .labels import Classifying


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

    def forward(self, x: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        scores, classes, counted = self.arrange(x.detach(), labels)
        own, numbers = scores.gather(1, classes), torch.arange(self.classes, device=x.device)
        ahead = (scores > own) | ((numbers[:, None] > classes) & ~(scores < own))
        right = counted & (ahead.sum(1, keepdim=True) < self.param.accuracy_param.top_k)
        accuracy = right.sum() / counted.sum()
        if len(self.param.top) < 2:
            return (accuracy,)
        members = counted & (numbers[:, None] == classes)
        return accuracy, (members & right).sum((0, 2)) / members.sum((0, 2)).clamp(min=1)
