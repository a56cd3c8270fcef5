"""Bottoms that hold indices, such as labels, and checking their range without waiting for a GPU."""

import math
from typing import Any

import numpy as np
import torch
from google.protobuf.message import Message
from torch import Tensor
from torch.compiler import is_exporting

from ..ops.tensors import widen
from ..proto.binary import Shape, describe
from ..rng.stream import RandomStream
from .base import Layer


def ignored_label(options: Any) -> int | None:
    """From any block of options that has an `ignore_label`."""
    return options.ignore_label if options.HasField("ignore_label") else None


class Indexed(Layer):
    """Its op is given `indices`, which notes the lowest and highest. `check` judges them."""

    extreme_indices: Tensor
    limit = 1  # how many there are to choose from, once `indices` has been called
    fault = "it was given index {:g}, but has {} to choose from"

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream, filled)
        self.register_buffer("extreme_indices", torch.zeros(2), persistent=False)

    def forward(self, *bottoms: Any, **more: Any) -> Any:
        return super().forward(*bottoms, indices=self.indices)

    def indices(self, values: Tensor, limit: int) -> Tensor:
        """Truncated to integers, and held within the limit so that using them is safe."""
        if is_exporting():  # the runtime checks the range
            return values.long()
        self.limit, values = limit, widen(values.detach())
        if values.numel() and not values.is_meta:
            (lowest, highest), (least, most) = self.extreme_indices, values.aminmax()
            lowest.clamp_(max=least)
            highest.clamp_(min=most)
        return values.long().clamp(0, limit - 1)

    def check(self) -> None:
        for index in self.extreme_indices.tolist():
            if not -1 < index < self.limit:
                self.extreme_indices.zero_()
                numbers = f", numbered from 0 to {self.limit - 1}"
                raise self.error(self.fault.format(np.trunc(index), self.limit) + numbers)


class Classifying(Indexed):
    """A layer whose bottoms are scores and the labels of the right classes."""

    bottoms = (2, 2)
    tops = (1, 2)
    fault = "it was given label {:g}, but its scores are for {} classes"

    def set_classes(self, axis: int, scores: Shape, options: Message) -> None:
        if len(scores) == axis == 1:
            fix = "the scores go first, then the labels"
            raise self.error(f"its first bottom, {describe(scores)}, has no class axis; {fix}")
        self.class_axis = self.axis(axis, scores)
        self.classes = scores[self.class_axis]
        self.ignored = ignored_label(options)

    def check_bottoms(self, *shapes: Shape) -> None:
        (scores, labels), axis = shapes[:2], self.class_axis
        if scores[axis : axis + 1] != (self.classes,):
            raise self.error(f"its scores are {describe(scores)}, not of {self.classes} classes")
        if (needed := math.prod(scores) // self.classes) != math.prod(labels):
            given = f"{needed} labels, but its second bottom is {describe(labels)}"
            raise self.error(f"scores of {describe(scores)} need {given}")
