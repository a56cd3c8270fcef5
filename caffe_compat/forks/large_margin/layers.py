"""LargeMarginInnerProduct."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...layers.base import register_layer
from ...layers.labels import Classifying, Indexed
from ...layers.op import Op
from ...layers.window import positive
from ...proto.binary import Shape, describe
from .ops import LargeMarginLinear


class Margin(Indexed):
    """Takes rows and their labels."""

    bottoms = (2, 2)
    second_bottom = "index"
    fault = Classifying.fault

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) < 2 or shapes[0][0] != math.prod(shapes[1]):
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs one label for each item, but its bottoms are {given}")


class Annealed(Margin):
    """Its margin changes with the count of its forward passes."""

    tops = (1, 2)
    passes: Tensor

    def count_from(self, iteration: int) -> None:
        self.register_buffer("passes", torch.tensor([iteration]), persistent=False)

    def op_tensors(self) -> dict[str, Tensor]:
        return super().op_tensors() | {"passes": self.passes}

    def carried(self) -> list[list[float]]:
        return [self.passes.tolist()]

    def resume(self, carried: list[list[float]]) -> None:
        self.passes.fill_(sum(carried[0]))


@register_layer("LargeMarginInnerProduct")
class LargeMarginInnerProduct(Annealed):
    """An inner product with no bias, whose angle with the label is multiplied by up to four.

    A second top gives λ, the weight of the plain product that is blended in.
    """

    honours = ("largemargin_inner_product_param",)
    maths = LargeMarginLinear
    caffe_backward_reads = "bottom"

    def setup(self, *shapes: Shape) -> None:
        (block,) = self.honours
        self.options = getattr(self.param, block)
        if self.axis(self.options.axis, shapes[0]) != 1:
            raise self.error("axis must be 1, as there is one label for each item", block, "axis")
        self.inputs = math.prod(shapes[0][1:])
        self.add_blob("weight", (positive(self, block), self.inputs), self.options.weight_filler)
        self.count_from(self.options.iteration)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if math.prod(shapes[0][1:]) != self.inputs:
            given = describe(shapes[0])
            raise self.error(f"its bottom is {given}, but its weights take {self.inputs} values")

    @property
    def op_training(self) -> bool:
        return True  # the forks count the passes of a test too

    def op(self) -> Op:
        options = self.options
        decay = {name: getattr(options, name) for name in ("base", "gamma", "power", "lambda_min")}
        sizes, tops = (self.inputs, options.num_output), len(self.param.top)
        return Op(self.maths, *sizes, m=options.type + 1, **decay, with_lambda=tops > 1)

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return math.prod(tops[0]) * self.inputs
